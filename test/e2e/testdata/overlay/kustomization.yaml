# An overlay that knows nothing of Keymount.
namePrefix: shop-
resources: [base]
secretGenerator:
  - {name: db, behavior: replace, literals: [password=first-password]}
