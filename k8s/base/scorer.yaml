apiVersion: apps/v1
kind: Deployment
metadata:
  name: fraud-stream-scorer
spec:
  replicas: 2 # No more than the shards.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/component: scorer}
  template:
    metadata:
      labels: {app.kubernetes.io/component: scorer}
    spec:
      terminationGracePeriodSeconds: 60 # The last checkpoint may take 45.
      automountServiceAccountToken: false
      enableServiceLinks: false # Their variables would start with FRAUD_STREAM_ too.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: scorer}
      containers:
        - name: worker
          image: fraud-stream
          args: [run, --role, scorer]
          envFrom:
            - configMapRef: {name: fraud-stream}
          ports:
            - {name: http, containerPort: 8066}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 24
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 4Gi}
            limits: {memory: 12Gi} # Every table at its default limit, during a snapshot.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fraud-stream-scorer
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: scorer}
