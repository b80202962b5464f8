# Replicas on GPUs, under one policy. docs/deployment.md says what must exist first.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: demur
spec:
  selector:
    matchLabels: {app: demur}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: demur}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      # Or the Service below would set DEMUR_PORT to an address.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # 5 for routing to stop, 20 for requests to finish, and the rest for the decision log.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: demur
          image: demur:0.1.0-cuda
          ports:
            - {name: http, containerPort: 8000}
          env:
            - {name: DEMUR_BUNDLE, value: /models/current}
            - {name: DEMUR_NAME, value: demur}
            - name: DEMUR_DATABASE
              valueFrom:
                secretKeyRef: {name: demur, key: database}
            - name: DEMUR_ADMIN_KEY
              valueFrom:
                secretKeyRef: {name: demur, key: admin-key}
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 4Gi, nvidia.com/gpu: "1"}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: demur-models, readOnly: true}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: demur
spec:
  selector: {app: demur}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: demur
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: demur}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    # One process uses about one of its two cores before HTTP and decoding limit it.
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 40}
    # A busy GPU shows here. It needs prometheus-adapter; without that, remove it.
    - type: Pods
      pods:
        metric: {name: demur_queue_length}
        target: {type: AverageValue, averageValue: "16"}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: demur
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: demur}
