# A cluster for the Dask Kubernetes operator. docs/clusters.md has the commands.
# It needs the secret `voxlex-keys`, and a ReadWriteMany volume claim `voxlex-data`.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: voxlex
spec:
  scheduler:
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: voxlex
        dask.org/component: scheduler
      ports:
        - { name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm }
    spec:
      automountServiceAccountToken: false
      securityContext: &user { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 }
      containers:
        - name: scheduler
          image: &image registry.example.org/voxlex:latest
          args: [dask, scheduler, --protocol=tls, --no-dashboard, "--dashboard-address=127.0.0.1:0"]
          ports:
            - { name: tcp-comm, protocol: TCP, containerPort: 8786 }
          readinessProbe:
            tcpSocket: { port: tcp-comm }
          resources:
            requests: { cpu: "1", memory: 2Gi }
          volumeMounts:
            - &keys { name: keys, mountPath: /tls, readOnly: true }
      volumes:
        - name: keys
          secret:
            secretName: voxlex-keys
            defaultMode: 0440
            items:
              - &ca { key: ca.pem, path: ca.pem }
              - { key: scheduler.pem, path: cert.pem }
              - { key: scheduler.key, path: key.pem }
  worker:
    replicas: 4
    spec:
      automountServiceAccountToken: false
      securityContext: *user
      containers:
        - name: worker
          image: *image
          args:
            - dask
            - worker
            - --name=$(DASK_WORKER_NAME)
            - --nthreads=4
            # Dask would take only its threads' share of the node's cores.
            - --memory-limit=16GiB
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
          env:
            # The operator's own value is tcp://.
            - { name: DASK_SCHEDULER_ADDRESS, value: "tls://voxlex-scheduler:8786" }
          resources:
            requests: { cpu: "4", memory: 16Gi }
            limits: { memory: 16Gi }
          volumeMounts:
            - *keys
            - { name: data, mountPath: /data }
      volumes:
        - name: data
          persistentVolumeClaim: { claimName: voxlex-data }
        - name: keys
          secret:
            secretName: voxlex-keys
            defaultMode: 0440
            items:
              - *ca
              - { key: worker.pem, path: cert.pem }
              - { key: worker.key, path: key.pem }
---
# Where studies are submitted from: it sees /data as the workers do.
apiVersion: v1
kind: Pod
metadata:
  name: voxlex-client
spec:
  automountServiceAccountToken: false
  securityContext: { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 }
  containers:
    - name: client
      image: registry.example.org/voxlex:latest
      args: [sleep, infinity]
      workingDir: /data
      volumeMounts:
        - { name: keys, mountPath: /tls, readOnly: true }
        - { name: data, mountPath: /data }
  volumes:
    - name: data
      persistentVolumeClaim: { claimName: voxlex-data }
    - name: keys
      secret:
        secretName: voxlex-keys
        defaultMode: 0440
        items:
          - { key: ca.pem, path: ca.pem }
          - { key: client.pem, path: cert.pem }
          - { key: client.key, path: key.pem }
