# HAProxy in front of serve.yaml's replicas, as the Service `verbatim`. First:
#
#   kubectl create configmap verbatim-haproxy --from-file=deploy/haproxy/haproxy.cfg
apiVersion: v1
kind: Service
metadata:
  name: verbatim
spec:
  selector: {app: verbatim-haproxy}
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: verbatim-haproxy
spec:
  replicas: 2
  selector:
    matchLabels: {app: verbatim-haproxy}
  template:
    metadata:
      labels: {app: verbatim-haproxy}
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      containers:
        - name: haproxy
          image: haproxy:2.8
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: VERBATIM_BIND, value: ":8080"}
            - {name: VERBATIM_FOLLOW_DNS, value: "1"}
            - name: VERBATIM_REPLICA_0
              value: verbatim-0.verbatim-replicas.$(NAMESPACE).svc.cluster.local:8000
            - name: VERBATIM_REPLICA_1
              value: verbatim-1.verbatim-replicas.$(NAMESPACE).svc.cluster.local:8000
          ports: [{name: http, containerPort: 8080}]
          readinessProbe:
            tcpSocket: {port: http}
          volumeMounts: [{name: config, mountPath: /usr/local/etc/haproxy, readOnly: true}]
      volumes: [{name: config, configMap: {name: verbatim-haproxy}}]
