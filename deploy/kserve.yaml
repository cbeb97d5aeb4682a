# Set the image first. See docs/deployment.md.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: shaderserve
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - {name: onnx, version: "1", autoSelect: false}
  protocolVersions: [v2]
  containers:
    - name: kserve-container
      image: registry.example.com/shaderserve:0.1.0
      # KServe downloads the model to /mnt/models, and puts the InferenceService's name in the braces.
      args: [serve, "{{.Name}}=/mnt/models", --port=8080, --log-format=json]
      ports:
        - {containerPort: 8080, protocol: TCP}
      resources:
        requests: {cpu: "1", memory: 2Gi}
        limits: {cpu: "4", memory: 8Gi}
      readinessProbe: # the model's own, since the server is ready even if a file did not load
        httpGet: {path: "/v2/models/{{.Name}}/ready", port: 8080}
        periodSeconds: 5
        timeoutSeconds: 5
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
