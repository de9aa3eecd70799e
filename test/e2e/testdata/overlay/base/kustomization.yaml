resources: [deployment.yaml]
secretGenerator:
  - {name: db, literals: [password=base]}
