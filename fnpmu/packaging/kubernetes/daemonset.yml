# The namespace must admit pods with hostPID and added capabilities.
apiVersion: v1
kind: ConfigMap
metadata:
  name: fnpmu
data:
  fnpmu.yml: |
    max_overhead: 1%
    targets:
      - name: example
        comm: my-server
        functions: [handle_request, "parse_*"]
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: fnpmu
  labels:
    app.kubernetes.io/name: fnpmu
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: fnpmu
  template:
    metadata:
      labels:
        app.kubernetes.io/name: fnpmu
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "10479"
    spec:
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      # Every node is measured, whatever its taints.
      tolerations:
        - operator: Exists
      containers:
        - name: fnpmu
          # Build it from the Containerfile, and push it to your own registry.
          image: registry.example/fnpmu:0.1.0
          args:
            - serve
            - --config.file=/etc/fnpmu/fnpmu.yml
            - --config.auto-reload
            - --web.listen-address=:10479
            - --log.format=json
          ports:
            - name: metrics
              containerPort: 10479
          startupProbe:
            httpGet: {path: /-/ready, port: metrics}
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /-/healthy, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 5
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            # Added capabilities reach only a container's root.
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # SYS_ADMIN can go if `fnpmu doctor` finds uprobe_multi on every node, and
              # kernel.perf_event_paranoid is 2 or less.
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, CHECKPOINT_RESTORE, KILL, DAC_OVERRIDE, LEASE, SYS_NICE, IPC_LOCK, SYS_ADMIN]
            # The runtime's default profile hides processes that run under any other.
            appArmorProfile: {type: Unconfined}
            seccompProfile: {type: Unconfined}
          volumeMounts:
            - {name: config, mountPath: /etc/fnpmu, readOnly: true}
            # Tracepoints are named here.
            - {name: tracefs, mountPath: /sys/kernel/tracing, readOnly: true}
      volumes:
        - name: config
          configMap: {name: fnpmu}
        - name: tracefs
          hostPath: {path: /sys/kernel/tracing, type: Directory}
