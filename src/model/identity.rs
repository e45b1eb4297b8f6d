//! Who made a pod, and whom berth believes. This is a security boundary.

use serde::Deserialize;
use smol_str::SmolStr;

use super::{GroupName, Labels, Namespace, UserName, keys};

/// No authenticator gives this group, so only [`User::of_unstamped_workload`] has it.
const UNSTAMPED: &str = "system:berth:unstamped";
const CONTROLLER_MANAGER: &str = "system:kube-controller-manager";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct User {
    #[serde(rename = "username")]
    pub name: UserName,
    #[serde(deserialize_with = "super::or_default")]
    pub groups: Vec<GroupName>,
}

impl User {
    /// Stands in for whoever made a pod that berth never admitted.
    pub fn nobody() -> Self {
        Self { name: "nobody".into(), groups: vec!["nogroup".into()] }
    }

    /// The user that creates the pods of every built-in workload.
    pub fn controller_manager() -> Self {
        Self { name: CONTROLLER_MANAGER.into(), groups: Vec::new() }
    }

    /// Stands in for the author of a template that berth never stamped: the pods' ServiceAccount.
    pub fn of_unstamped_workload(namespace: &Namespace, account: &str) -> Self {
        let mut user = Self::service_account(namespace, account);
        user.groups.push(UNSTAMPED.into());
        user
    }

    pub fn service_account(namespace: &Namespace, account: &str) -> Self {
        let groups = [
            "system:serviceaccounts",
            &format!("system:serviceaccounts:{namespace}"),
            "system:authenticated",
        ];
        Self {
            name: format!("system:serviceaccount:{namespace}:{account}").as_str().into(),
            groups: groups.map(Into::into).into(),
        }
    }

    pub fn is_unstamped(&self) -> bool {
        self.groups.iter().any(|group| &**group == UNSTAMPED)
    }

    pub fn recorded(annotations: &Labels) -> Option<Self> {
        let groups = annotations.get(keys::GROUPS).and_then(|json| serde_json::from_str(json).ok());
        Some(Self {
            name: annotations.get(keys::USER)?.as_str().into(),
            groups: groups.unwrap_or_default(),
        })
    }

    /// Groups are JSON, since their names may hold commas.
    pub fn record(&self) -> [(&'static str, Option<SmolStr>); 2] {
        let groups = serde_json::json!(self.groups).to_string();
        [(keys::USER, Some((*self.name).into())), (keys::GROUPS, Some(groups.into()))]
    }

    pub fn is_service_account(&self, namespace: &Namespace, account: &str) -> bool {
        let rest = self.name.strip_prefix("system:serviceaccount:");
        rest.and_then(|rest| rest.split_once(':')) == Some((namespace, account))
    }

    /// Whether a pod by this user joins the application of `owner`'s pod, given the same id.
    pub fn follows(&self, owner: &Self, namespace: &Namespace, its_account: &str) -> bool {
        self.name == owner.name || self.is_service_account(namespace, its_account)
    }

    fn is_controller(&self, names: &[&str]) -> bool {
        &*self.name == CONTROLLER_MANAGER
            || names.iter().any(|name| self.is_service_account(&"kube-system".into(), name))
    }

    /// Whether this is a built-in controller that copies templates, and with them berth's stamp.
    pub fn copies_templates(&self) -> bool {
        self.is_controller(&[
            "cronjob-controller",
            "deployment-controller",
            "job-controller",
            "replicaset-controller",
            "replication-controller",
            "statefulset-controller",
        ])
    }

    pub fn runs_daemon_sets(&self) -> bool {
        self.is_controller(&["daemon-set-controller"])
    }

    pub fn is_kubelet(&self) -> bool {
        self.name.starts_with("system:node:")
            && self.groups.iter().any(|group| &**group == "system:nodes")
    }
}
