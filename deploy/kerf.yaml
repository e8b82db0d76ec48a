# Two replicas of kerf serve, each on one GPU. docs/serving.md says how to make the image and the Secret.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kerf
spec:
  replicas: 2
  selector:
    matchLabels:
      app: kerf
  template:
    metadata:
      labels:
        app: kerf
        # Tells the endpoint picker which names the metrics have.
        llm-d.ai/engine-type: vllm
    spec:
      automountServiceAccountToken: false
      # Longer than the preStop sleep and --drain-timeout together.
      terminationGracePeriodSeconds: 130
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: kerf
          image: kerf:dev
          args:
            - HuggingFaceTB/SmolLM2-135M-Instruct
            - --device=cuda
            - --kv=vq4
            - --host-cache=4GiB
            - --drain-timeout=120s
          env:
            - name: KERF_API_KEY
              valueFrom:
                secretKeyRef: {name: kerf, key: api-key}
            # Remove this entry to serve without tenants. Were it optional, a mistyped Secret would do that unnoticed.
            - name: KERF_TENANT_KEY
              valueFrom:
                secretKeyRef: {name: kerf, key: tenant-key}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: kerf, key: hf-token, optional: true}
          ports:
            - {name: http, containerPort: 8000}
          # Allows 20 minutes for the download.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 600
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 2
          # After a device fault, only a restart helps.
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            # Routers need a moment to see that the pod is going, and a draining server refuses new requests.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 8Gi, nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: cache, mountPath: /cache}
      volumes:
        - name: cache
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: kerf
spec:
  selector:
    app: kerf
  ports:
    - {name: http, port: 8000, targetPort: http}
