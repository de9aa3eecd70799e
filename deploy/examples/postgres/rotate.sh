#!/bin/sh
# rotate.sh NEXT CURRENT: move the clients of app.yaml from one login role to the other.
# If it fails, both passwords still work: finish with its last two lines.
set -eu
next=$1 current=$2
password=$(openssl rand -hex 16)
sql() { echo "$1" | kubectl exec -i deployment/postgres -- psql -v ON_ERROR_STOP=1; }

sql "alter role $next password '$password'"
echo "stringData: {url: 'postgresql://$next:$password@postgres/shop'}" | kubectl patch secret db --patch-file /dev/stdin
kubectl keymount wait secret/db --restart
sql "alter role $current password null"
