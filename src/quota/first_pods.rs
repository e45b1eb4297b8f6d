//! Each application's first pod, whose queue and user its later pods get. Admission reads this
//! copy, so that it never waits for the engine.

use std::sync::Arc;

use foldhash::HashMap;

use super::member::{Affiliation, AppRef, Member};
use crate::model::{AppId, Namespace, Second, User};

#[derive(Clone)]
pub struct FirstPod {
    pub created: Second,
    pub affiliation: Arc<Affiliation>,
}

impl FirstPod {
    pub(super) fn of(member: &Member) -> Self {
        Self { created: member.creation_order().0.created, affiliation: member.affiliation.clone() }
    }
}

/// For each application id, the oldest pod of each user that uses it, oldest first.
#[derive(Default)]
pub struct FirstPods(HashMap<AppRef, Box<[FirstPod]>>);

impl FirstPods {
    pub fn update(&mut self, changes: Vec<(AppRef, Box<[FirstPod]>)>) {
        for (app, pods) in changes {
            if pods.is_empty() {
                self.0.remove(&app);
            } else {
                self.0.insert(app, pods);
            }
        }
    }

    /// That of the application which a new pod by `creator` would join.
    pub fn get(&self, namespace: &Namespace, app: &AppId, creator: &User) -> Option<&FirstPod> {
        let pods = self.0.get(&(namespace.clone(), app.clone()))?;
        pods.iter().find(|pod| pod.affiliation.is_followed_by(creator))
    }
}
