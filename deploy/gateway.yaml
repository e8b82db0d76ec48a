# Routes a Gateway named inference-gateway to the pods of kerf.yaml, through an endpoint picker behind the Service kerf-epp.
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata:
  name: kerf
spec:
  selector:
    matchLabels:
      app: kerf
  targetPorts:
    - number: 8000
  endpointPickerRef:
    name: kerf-epp
    port:
      number: 9002
    failureMode: FailOpen
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: kerf
spec:
  parentRefs:
    - name: inference-gateway
  rules:
    # Leaves out /metrics, which needs no key and shows the traffic of all tenants.
    # /v1 includes the routes that load adapters, so give a server with --adapters an --adapter-admin.
    - matches:
        - path: {type: PathPrefix, value: /v1}
      backendRefs:
        - {group: inference.networking.k8s.io, kind: InferencePool, name: kerf}
      timeouts:
        request: 600s
