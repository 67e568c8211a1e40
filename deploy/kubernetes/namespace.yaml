apiVersion: v1
kind: Namespace
metadata:
  name: incdt
---
# Flink, the job server and the worker pools run any code that reaches them, and ask for no password.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-from-this-namespace
  namespace: incdt
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
