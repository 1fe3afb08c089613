# A cluster for the Dask operator. Its scheduler is tcp://firstsight-scheduler:8786, inside the namespace.
# Replace the image with yours, and keep the AWS settings in a secret named firstsight-s3.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: firstsight
spec:
  worker:
    replicas: 2
    spec:
      securityContext: {runAsNonRoot: true}
      containers:
        - name: worker
          image: firstsight:0.1.0
          # The operator sets DASK_WORKER_NAME and DASK_SCHEDULER_ADDRESS.
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "2", --memory-limit, 4GiB, --no-dashboard]
          envFrom:
            - secretRef: {name: firstsight-s3}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
  scheduler:
    spec:
      securityContext: {runAsNonRoot: true}
      containers:
        - name: scheduler
          image: firstsight:0.1.0
          args: [dask, scheduler]
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: firstsight
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
        - {name: http-dashboard, protocol: TCP, port: 8787, targetPort: http-dashboard}
---
# Dask runs whatever it is sent, so only this namespace and the operator's may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: firstsight-dask
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: firstsight}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
