# See docs/deploy.md. It needs the Secret `forgeguard`, your image, and your backend's URL below.
apiVersion: v1
kind: ConfigMap
metadata:
  name: forgeguard
data:
  proxy.toml: |
    backend_url = "http://model:8080"
    host = "0.0.0.0"
    log_format = "json"
    # Each replica's dashboard would show only its own requests.
    no_dashboard = true

    [callers.app]
    key_env = "APP_KEY"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: forgeguard
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: forgeguard}
  template:
    metadata:
      labels: {app.kubernetes.io/name: forgeguard}
    spec:
      automountServiceAccountToken: false
      # For the replies in flight. Make it longer than your slowest.
      terminationGracePeriodSeconds: 330
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: proxy
          image: forgeguard:0.2.0
          args: [proxy, --config, /etc/forgeguard/proxy.toml]
          env:
            - name: APP_KEY
              valueFrom:
                secretKeyRef: {name: forgeguard, key: app-key}
            - name: FORGE_BACKEND_API_KEY
              valueFrom:
                secretKeyRef: {name: forgeguard, key: backend-key, optional: true}
          ports:
            - {name: http, containerPort: 8081}
          # It listens once its plugins are compiled.
          startupProbe:
            httpGet: {path: /forge/health, port: http}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /forge/health, port: http}
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /forge/health, port: http}
            timeoutSeconds: 5
          lifecycle:
            # SIGTERM closes the port at once, and the Service takes a moment to stop sending there.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/forgeguard, readOnly: true}
            - {name: cache, mountPath: /var/cache/forgeguard}
      volumes:
        - name: config
          configMap: {name: forgeguard}
        - name: cache
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: forgeguard
spec:
  selector: {app.kubernetes.io/name: forgeguard}
  ports:
    - {name: http, port: 8081, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: forgeguard
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: forgeguard}
---
# The rest serves `forgeguard run`, `tool` and `mcp` with `--nats`. The proxy runs no tools and uses none of it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: forgeguard-nats
spec:
  # Two servers that form no cluster would part callers from workers.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: forgeguard-nats}
  template:
    metadata:
      labels: {app.kubernetes.io/name: forgeguard-nats}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: nats
          image: nats:2.11-alpine
          command: [nats-server]
          args: [--auth, $(TOKEN), --http_port, "8222"]
          env:
            - name: TOKEN
              valueFrom:
                secretKeyRef: {name: forgeguard, key: nats-token}
          ports:
            - {name: nats, containerPort: 4222}
            - {name: monitor, containerPort: 8222}
          readinessProbe:
            httpGet: {path: /healthz, port: monitor}
          livenessProbe:
            httpGet: {path: /healthz, port: monitor}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: forgeguard-nats
spec:
  selector: {app.kubernetes.io/name: forgeguard-nats}
  ports:
    - {name: nats, port: 4222, targetPort: nats}
---
# A call goes to any worker, so all must see the same files.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: forgeguard-workspace
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: forgeguard-worker
spec:
  replicas: 2
  # A worker has no port to probe, so a rollout gives each this long to compile its plugins.
  minReadySeconds: 60
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: forgeguard-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: forgeguard-worker}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: forgeguard:0.2.0
          # No --allow-run: this seccomp profile denies bubblewrap its user namespaces.
          args:
            - worker
            - --nats=nats://forgeguard-nats:4222
            - --workspace=/workspace
            - --allow-write=/workspace
            - --log-format=json
          env:
            - name: FORGE_NATS_TOKEN
              valueFrom:
                secretKeyRef: {name: forgeguard, key: nats-token}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: workspace, mountPath: /workspace}
            - {name: cache, mountPath: /var/cache/forgeguard}
      volumes:
        - name: workspace
          persistentVolumeClaim: {claimName: forgeguard-workspace}
        - name: cache
          emptyDir: {}
