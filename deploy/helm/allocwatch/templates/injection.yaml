{{- if .Values.injection.enabled }}
{{- $served := .Capabilities.APIVersions }}
{{- $api := "admissionregistration.k8s.io/v1beta1" }}
{{- if $served.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" }}
  {{- $api = "admissionregistration.k8s.io/v1" }}
{{- /* Only a live cluster lists kinds such as v1/Pod. `helm template` lists none. */}}
{{- else if and ($served.Has "v1/Pod") (not ($served.Has (print $api "/MutatingAdmissionPolicy"))) }}
  {{- fail "this cluster has no MutatingAdmissionPolicy: set injection.enabled=false, and add the sidecar as deploy/manifests/ shows" }}
{{- end }}
{{- $pod := include "allocwatch.pod" . | fromYaml }}
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ include "allocwatch.name" . }}
  labels: {{- include "allocwatch.labels" (list . dict) | nindent 4 }}
spec:
  # An error here admits the pod as it came. A patch that made the pod invalid would not, hence the conditions.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    objectSelector:
      matchLabels: {allocwatch/inject: "true"}
    namespaceSelector: {{ toJson .Values.injection.namespaceSelector }}
  matchConditions:
    - name: names-are-free
      expression: >-
        !(object.spec.containers + object.spec.?initContainers.orValue([]))
          .exists(c, c.name in ["allocwatch", "allocwatch-install"])
        && !object.spec.?volumes.orValue([])
          .exists(v, v.name in ["allocwatch", "allocwatch-probe", "allocwatch-token", "allocwatch-incidents"])
    - name: port-is-free
      expression: >-
        !(object.spec.containers + object.spec.?initContainers.orValue([]))
          .exists(c, c.?ports.orValue([]).exists(p, p.containerPort == {{ .Values.sidecar.port }}))
    - name: linux
      expression: object.spec.?os.?name.orValue("linux") == "linux"
    {{- if not .Values.injection.hostNetwork }}
    - name: own-network
      expression: '!object.spec.?hostNetwork.orValue(false)'
    {{- end }}
  variables:
    - name: shell
      expression: object.metadata.?annotations[?"allocwatch/attach"].orValue("env") == "shell"
    - name: claim
      expression: object.metadata.?annotations[?"allocwatch/incidents-claim"].orValue("")
    - name: named
      expression: >-
        object.metadata.?annotations[?"allocwatch/containers"].orValue("")
          .split(",").map(name, name.trim()).filter(name, name != "")
    # For each container, the index of the PYTHONPATH entry that takes effect, or -1.
    - name: pathIndex
      expression: object.spec.containers.map(c, c.?env.orValue([]).map(e, string(e.name)).lastIndexOf("PYTHONPATH"))
    # The indexes of the containers that get the probe.
    - name: watched
      expression: >-
        object.spec.containers.transformList(i, c,
          (size(variables.named) == 0 || c.name in variables.named)
          && !c.?env.orValue([]).exists(e, e.name == "ALLOCWATCH_DIR")
          && !c.?volumeMounts.orValue([]).exists(m, m.mountPath.startsWith("/run/allocwatch"))
          && (variables.shell || variables.pathIndex[i] < 0 || !has(c.env[variables.pathIndex[i]].valueFrom)),
          i)
  # One patch, so that it applies whole or not at all.
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          (has(object.spec.volumes) ? [] : [JSONPatch{op: "add", path: "/spec/volumes", value: []}])
          + {{ include "allocwatch.cel" $pod.volumes }}
            .map(volume, JSONPatch{op: "add", path: "/spec/volumes/-", value: volume})

          // Last among the init containers: those before it are not watched, and a mesh proxy outlives it.
          + (has(object.spec.initContainers) ? [] : [JSONPatch{op: "add", path: "/spec/initContainers", value: []}])
          + {{ include "allocwatch.cel" (list $pod.installer $pod.sidecar) }}
            .map(container, JSONPatch{op: "add", path: "/spec/initContainers/-", value: container})

          // Where the pod has a budget of its own, more requests could exceed it and make the pod invalid.
          + (has(object.spec.resources) ? [0, 1] : []).map(n, JSONPatch{
              op: "remove",
              path: "/spec/initContainers/" + string(size(object.spec.?initContainers.orValue([])) + n) + "/resources"})

          + (variables.claim == "" ? [] :
              [JSONPatch{op: "add", path: "/spec/volumes/-", value: {
                "name": dyn("allocwatch-incidents"), "persistentVolumeClaim": dyn({"claimName": variables.claim})}}]
              + {{ include "allocwatch.cel" $pod.claimMounts }}.map(mount, JSONPatch{
                op: "add",
                path: "/spec/initContainers/" + string(size(object.spec.?initContainers.orValue([])) + 1) + "/volumeMounts/-",
                value: mount}))
          {{- with .Values.image.pullSecrets }}

          + (has(object.spec.imagePullSecrets) ? [] : [JSONPatch{op: "add", path: "/spec/imagePullSecrets", value: []}])
          + {{ toJson . }}
            .filter(name, !object.spec.?imagePullSecrets.orValue([]).exists(s, s.name == name))
            .map(name, JSONPatch{op: "add", path: "/spec/imagePullSecrets/-", value: {"name": name}})
          {{- end }}

          + variables.watched.filter(i, !has(object.spec.containers[i].volumeMounts))
            .map(i, JSONPatch{op: "add", path: "/spec/containers/" + string(i) + "/volumeMounts", value: []})
          {{- range $pod.workloadMounts }}
          + variables.watched.map(i, JSONPatch{
              op: "add", path: "/spec/containers/" + string(i) + "/volumeMounts/-", value: {{ include "allocwatch.cel" . }}})
          {{- end }}

          + variables.watched.filter(i, !has(object.spec.containers[i].env))
            .map(i, JSONPatch{op: "add", path: "/spec/containers/" + string(i) + "/env", value: []})
          + variables.watched.map(i, JSONPatch{
              op: "add", path: "/spec/containers/" + string(i) + "/env/-",
              value: {"name": "ALLOCWATCH_DIR", "value": "/run/allocwatch"}})

          // A PYTHONPATH from envFrom cannot be seen here, so the kubelet is left to expand it.
          + variables.watched.filter(i, !variables.shell && variables.pathIndex[i] < 0).map(i, JSONPatch{
              op: "add", path: "/spec/containers/" + string(i) + "/env/-",
              value: {"name": "PYTHONPATH",
                      "value": "/run/allocwatch-probe" + (has(object.spec.containers[i].envFrom) ? ":$(PYTHONPATH)" : "")}})

          // An empty PYTHONPATH gets no colon: an empty member would put the working directory on the path.
          + variables.watched.filter(i, !variables.shell && variables.pathIndex[i] >= 0).map(i, JSONPatch{
              op: "add", path: "/spec/containers/" + string(i) + "/env/" + string(variables.pathIndex[i]) + "/value",
              value: ["/run/allocwatch-probe", string(object.spec.containers[i].env[variables.pathIndex[i]].?value.orValue(""))]
                .filter(part, part != "").join(":")})

          + variables.watched.filter(i, variables.shell && has(object.spec.containers[i].command)).map(i, JSONPatch{
              op: "replace", path: "/spec/containers/" + string(i) + "/command",
              value: {{ toRawJson $pod.shellPrefix }}
                + object.spec.containers[i].command.map(word, string(word))})
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ include "allocwatch.name" . }}
  labels: {{- include "allocwatch.labels" (list . dict) | nindent 4 }}
spec:
  policyName: {{ include "allocwatch.name" . }}
{{- end }}
