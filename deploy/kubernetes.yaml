# Set the image, and make the claim `models` and the secret `shaderserve` first. See docs/deployment.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shaderserve
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: shaderserve
  template:
    metadata:
      labels:
        app.kubernetes.io/name: shaderserve
    spec:
      enableServiceLinks: false # the Service would set SHADERSERVE_PORT to a URL
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 130 # the pause before stopping, then --timeout
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: shaderserve
          image: registry.example.com/shaderserve:0.1.0
          args: [serve, /models, --grpc-port=8001, --require-gpu, --log-format=json]
          env:
            - name: SHADERSERVE_API_KEY
              valueFrom:
                secretKeyRef: {name: shaderserve, key: api-key}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 8Gi, nvidia.com/gpu: 1} # or amd.com/gpu, or gpu.intel.com/i915
          startupProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe: # the server restarts its own workers, so this only ends one that has had no device for minutes
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 12
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]} # until the Service sends no more
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: models, readOnly: true}
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: shaderserve
spec:
  selector:
    app.kubernetes.io/name: shaderserve
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
