//! The fields we read of Kubernetes objects; everything else is skipped without being built.
//! Short text is stored inline. These are never written back, so no unknown field is lost.

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use smol_str::SmolStr;

use super::or_default;
use super::resources::ResourceList;
use super::selector::{PreferredSchedulingTerm, Requirement, Taint, Toleration};
use super::{
    Labels, Namespace, NodeName, NodeSelectorTerm, ResourceVersion, Resources, SchedulerName, Uid,
};

/// Declares structs in which every field may be absent or null.
macro_rules! lenient {
    ($(struct $name:ident { $($(#[$meta:meta])* $field:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, Debug, Default, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        #[allow(clippy::struct_field_names, reason = "the names are those of Kubernetes")]
        pub struct $name {$(
            $(#[$meta])*
            #[serde(deserialize_with = "crate::model::or_default")]
            pub $field: $type,
        )*}
    )*};
}

#[derive(Clone, Debug, Deserialize)]
#[serde(expecting = "a Pod")]
pub struct PodObject {
    pub metadata: Metadata,
    #[serde(default, deserialize_with = "or_default")]
    pub spec: PodSpec,
    #[serde(default, deserialize_with = "or_default")]
    pub status: PodStatus,
}

lenient! {
    struct Metadata {
        name: SmolStr,
        generate_name: SmolStr,
        namespace: Namespace,
        uid: Uid,
        resource_version: ResourceVersion,
        creation_timestamp: Option<Timestamp>,
        generation: i64,
        deletion_timestamp: Option<Timestamp>,
        labels: Labels,
        annotations: Labels,
        owner_references: Vec<Owner>,
        finalizers: Vec<SmolStr>,
    }

    struct Owner {
        api_version: SmolStr,
        kind: SmolStr,
        name: SmolStr,
        uid: Uid,
        controller: bool,
    }

    struct PodSpec {
        node_name: NodeName,
        scheduler_name: SchedulerName,
        priority: Option<i32>,
        active_deadline_seconds: Option<i64>,
        priority_class_name: SmolStr,
        preemption_policy: Option<SmolStr>,
        termination_grace_period_seconds: Option<i64>,
        resource_claims: Vec<IgnoredAny>,
        volumes: Vec<Volume>,
        service_account_name: SmolStr,
        image_pull_secrets: Vec<Named>,
        containers: Vec<Container>,
        init_containers: Vec<Container>,
        resources: ResourceRequirements,
        overhead: Resources,
        node_selector: Labels,
        affinity: Option<Affinity>,
        tolerations: Vec<Toleration>,
        topology_spread_constraints: Vec<TopologySpreadConstraint>,
        scheduling_gates: Vec<Named>,
        host_network: bool,
        /// Either field puts the pod in one of Kubernetes' own gangs. 1.35 has `workloadRef`.
        workload_ref: Option<IgnoredAny>,
        scheduling_group: Option<IgnoredAny>,
    }

    struct Volume {
        name: SmolStr,
        config_map: Option<Named>,
        persistent_volume_claim: Option<ClaimSource>,
        ephemeral: Option<IgnoredAny>,
    }

    struct ClaimSource {
        claim_name: SmolStr,
    }

    struct Named {
        name: SmolStr,
    }

    struct Container {
        name: SmolStr,
        restart_policy: SmolStr,
        resources: Option<ResourceRequirements>,
        ports: Vec<Port>,
        state: ContainerState,
        allocated_resources: ResourceList,
    }

    struct ContainerState {
        running: Option<IgnoredAny>,
        waiting: Option<ContainerWaiting>,
    }

    struct ContainerWaiting {
        reason: SmolStr,
    }

    struct ResourceRequirements {
        requests: ResourceList,
        limits: ResourceList,
    }

    struct Port {
        host_port: i32,
        #[serde(rename = "hostIP")]
        host_ip: SmolStr,
        protocol: SmolStr,
    }

    struct Affinity {
        node_affinity: Option<NodeAffinity>,
        pod_affinity: PodAffinity,
        pod_anti_affinity: PodAffinity,
    }

    struct PodAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: Vec<PodAffinityTerm>,
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        preferred: Vec<WeightedPodAffinityTerm>,
    }

    struct WeightedPodAffinityTerm {
        weight: i32,
        pod_affinity_term: PodAffinityTerm,
    }

    struct PodAffinityTerm {
        /// The API server has merged `matchLabelKeys` into this.
        label_selector: Option<LabelSelector>,
        namespaces: Vec<Namespace>,
        namespace_selector: Option<LabelSelector>,
        topology_key: SmolStr,
    }

    struct TopologySpreadConstraint {
        max_skew: u32,
        topology_key: SmolStr,
        when_unsatisfiable: SmolStr,
        label_selector: Option<LabelSelector>,
        match_label_keys: Vec<SmolStr>,
        min_domains: usize,
        node_affinity_policy: SmolStr,
        node_taints_policy: SmolStr,
    }

    struct LabelSelector {
        match_labels: Labels,
        match_expressions: Vec<Requirement>,
    }

    struct NodeAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: Option<NodeSelector>,
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        preferred: Vec<PreferredSchedulingTerm>,
    }

    struct NodeSelector {
        #[serde(rename = "nodeSelectorTerms")]
        terms: Vec<NodeSelectorTerm>,
    }

    struct PodStatus {
        phase: SmolStr,
        start_time: Option<Timestamp>,
        nominated_node_name: NodeName,
        conditions: Vec<Condition>,
        container_statuses: Vec<Container>,
        init_container_statuses: Vec<Container>,
        ephemeral_container_statuses: Vec<Container>,
        #[serde(rename = "podIPs")]
        pod_ips: Vec<PodIp>,
    }

    struct PodIp {
        ip: SmolStr,
    }

    struct Condition {
        #[serde(rename = "type")]
        kind: SmolStr,
        status: SmolStr,
        reason: SmolStr,
        message: SmolStr,
        last_transition_time: Option<Timestamp>,
    }

    struct NodeObject {
        metadata: Metadata,
        spec: NodeSpec,
        status: NodeStatus,
    }

    struct NodeSpec {
        unschedulable: bool,
        taints: Vec<Taint>,
    }

    struct NodeStatus {
        allocatable: Resources,
    }

    struct GameServerObject {
        metadata: Metadata,
        spec: GameServerSpec,
    }

    struct GameServerSpec {
        scheduling: SmolStr,
    }

    struct NamespaceObject {
        metadata: Metadata,
    }

    struct DeviceClassObject {
        metadata: Metadata,
        spec: DeviceClassSpec,
    }

    struct DeviceClassSpec {
        extended_resource_name: Option<SmolStr>,
    }

    struct ResourceSliceObject {
        metadata: Metadata,
        spec: ResourceSliceSpec,
    }

    struct ResourceSliceSpec {
        node_name: Option<NodeName>,
    }

    struct PriorityClassObject {
        metadata: Metadata,
    }

    struct BudgetObject {
        metadata: Metadata,
        spec: BudgetSpec,
        status: BudgetStatus,
    }

    struct BudgetSpec {
        selector: Option<LabelSelector>,
    }

    struct BudgetStatus {
        observed_generation: i64,
        disruptions_allowed: i32,
    }

    struct JobObject {
        metadata: Metadata,
        spec: JobSpec,
    }

    struct JobSpec {
        pod_failure_policy: FailurePolicy,
    }

    struct JobProgress {
        metadata: Metadata,
        spec: SpecWithTemplate,
        status: JobStatus,
    }

    struct SpecWithTemplate {
        template: TemplateHead,
    }

    struct TemplateHead {
        metadata: Metadata,
    }

    struct JobStatus {
        succeeded: usize,
        uncounted_terminated_pods: UncountedPods,
    }

    struct UncountedPods {
        succeeded: Vec<Uid>,
    }

    struct FailurePolicy {
        rules: Vec<FailureRule>,
    }

    struct FailureRule {
        action: SmolStr,
        on_exit_codes: Option<ExitCodes>,
        on_pod_conditions: Vec<Condition>,
    }

    struct ExitCodes {
        operator: SmolStr,
        values: Vec<i32>,
    }
}

impl Metadata {
    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    pub fn is_daemon(&self) -> bool {
        self.controller().is_some_and(|owner| owner.kind == "DaemonSet")
    }

    /// The Agones GameServer whose pod this is.
    pub fn game_server(&self) -> Option<&Owner> {
        self.controller().filter(|owner| {
            owner.kind == "GameServer" && owner.api_version.starts_with("agones.dev/")
        })
    }
}

impl PodStatus {
    pub fn is_finished(&self) -> bool {
        matches!(self.phase.as_str(), "Succeeded" | "Failed")
    }

    /// When the kubelet took the pod, or else when it was bound.
    pub fn started(&self) -> Option<Timestamp> {
        let is_binding = |one: &&Condition| one.kind == "PodScheduled" && one.status == "True";
        self.start_time.or_else(|| self.conditions.iter().find(is_binding)?.last_transition_time)
    }

    /// Why a container waits, if that is for an image or a configuration that the kubelet cannot get.
    pub fn cannot_start(&self) -> Option<&SmolStr> {
        const REASONS: [&str; 5] = [
            "ErrImagePull",
            "ImagePullBackOff",
            "ErrImageNeverPull",
            "InvalidImageName",
            "CreateContainerConfigError",
        ];
        let all = self.init_container_statuses.iter().chain(&self.container_statuses);
        all.filter_map(|container| Some(&container.state.waiting.as_ref()?.reason))
            .find(|reason| REASONS.contains(&reason.as_str()))
    }
}

impl PodSpec {
    pub fn service_account(&self) -> &str {
        if self.service_account_name.is_empty() { "default" } else { &self.service_account_name }
    }

    pub fn has_our_gate(&self) -> bool {
        self.scheduling_gates.iter().any(|gate| gate.name == super::keys::GATE)
    }

    /// Whether it has the resource that makes the scheduler call the extender.
    pub fn is_marked(&self) -> bool {
        let mut all = self.containers.iter().filter_map(|container| container.resources.as_ref());
        all.any(|resources| resources.limits.contains_key(super::keys::MANAGED))
    }

    pub fn node_affinity(&self) -> Option<&NodeAffinity> {
        self.affinity.as_ref()?.node_affinity.as_ref()
    }

    pub fn required_terms(&self) -> &[NodeSelectorTerm] {
        let required = self.node_affinity().and_then(|affinity| affinity.required.as_ref());
        required.map_or(&[], |required| &required.terms)
    }
}
