apiVersion: v2
name: ordinary
description: A chart that knows nothing of Keymount
version: 1.0.0
