# Runs `npusan watch` on every NPU node. Push the image that deploy/Dockerfile builds to your
# registry, and name it below. The agent never calls the Kubernetes API, and mounts nothing.
apiVersion: v1
kind: Namespace
metadata:
  name: npusan
  labels:
    # The stricter Pod Security levels refuse hostPID and SYS_ADMIN.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: npusan
  namespace: npusan
  labels:
    app.kubernetes.io/name: npusan
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: npusan
  template:
    metadata:
      labels:
        app.kubernetes.io/name: npusan
      annotations:
        # A runtime's default profile forbids reading processes that run under another.
        container.apparmor.security.beta.kubernetes.io/npusan: unconfined
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Detaching takes about 100 ms a probe on kernels before 6.6: about 11 minutes for 16 workers.
      terminationGracePeriodSeconds: 720
      # Change these two to whatever marks the cluster's NPU nodes.
      nodeSelector:
        accelerator: huawei-Ascend910
      tolerations:
        - operator: Exists
          effect: NoSchedule
      containers:
        - name: npusan
          image: npusan:0.1.0
          args: [watch, --listen, "0.0.0.0:9466", --max-overhead, 2%]
          ports:
            - name: metrics
              containerPort: 9466
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            seLinuxOptions:
              type: spc_t
            capabilities:
              drop: [ALL]
              add:
                - SYS_ADMIN # loads and attaches the probes
                - SYS_PTRACE # reads other users' processes through /proc
                - DAC_READ_SEARCH # opens their libraries
                - SYS_RESOURCE # lifts the locked-memory limit, which maps count against before 5.11
                - SETUID # these two read source files as the target's user, not as root
                - SETGID
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            # Placing probes on an old kernel can keep the ring from being read for a while.
            failureThreshold: 6
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            # No CPU limit: a throttled agent falls behind, and loses records.
            limits: {memory: 1Gi}
