//! The size that a driver states in its annotations, berth's or YuniKorn's.

use serde::Deserialize;

use super::executor_spec::Scheduling;
use super::size::{Size, is_resource};
use crate::model::options::{MAX_PODS, SchedulingOptions};
use crate::model::{Labels, Quantity, Resources};

pub const TASK_GROUPS: &str = "yunikorn.apache.org/task-groups";
pub const TASK_GROUP_NAME: &str = "yunikorn.apache.org/task-group-name";

/// What a driver's annotations say, which beats its conf.
#[derive(Default)]
pub struct Stated {
    executors: Option<u32>,
    each: Option<Resources>,
    node_selector: Labels,
    scheduling: Option<Scheduling>,
}

#[derive(Deserialize)]
struct TaskGroup {
    #[serde(alias = "Name")]
    name: String,
    #[serde(rename = "minMember", alias = "minmember", alias = "MinMember")]
    members: u32,
    #[serde(rename = "minResource", alias = "minresource", alias = "MinResource")]
    each: Resources,
    #[serde(flatten)]
    rest: serde_json::Value,
}

impl From<TaskGroup> for Stated {
    fn from(group: TaskGroup) -> Self {
        let (node_selector, scheduling) = Scheduling::of(&group.rest).unwrap_or_default();
        Self {
            executors: Some(group.members),
            each: Some(group.each),
            node_selector,
            scheduling: (scheduling != Scheduling::default()).then_some(scheduling),
        }
    }
}

impl Stated {
    pub fn of(options: &SchedulingOptions, annotations: &Labels) -> Self {
        let groups = annotations
            .get(TASK_GROUPS)
            .and_then(|json| serde_json::from_str::<Vec<TaskGroup>>(json).ok())
            .filter(|groups| {
                groups.iter().flat_map(|group| group.each.iter()).all(|(name, _)| is_resource(name))
            });
        let own = annotations.get(TASK_GROUP_NAME).map_or("spark-driver", |name| name.as_str());
        let mut stated = Self::default();
        if let Some(groups) = groups {
            let of_executors = |group: &TaskGroup| group.name != own && group.members <= MAX_PODS;
            stated = match groups.into_iter().find(of_executors) {
                Some(group) => group.into(),
                None => Self { executors: Some(0), ..stated },
            };
        }
        Self {
            executors: options.executors.or(stated.executors),
            each: options.executor_resources.clone().or(stated.each),
            ..stated
        }
    }

    pub fn in_annotations(annotations: &Labels) -> Self {
        Self::of(&SchedulingOptions::read(annotations).unwrap_or_default(), annotations)
    }

    /// Whether there is no need to wait for the conf.
    pub fn is_complete(&self) -> bool {
        self.executors.is_some_and(|count| count == 0 || self.each.is_some())
    }

    pub fn over(self, mut size: Size) -> Size {
        size.executors = self.executors.unwrap_or(size.executors);
        for (name, amount) in self.each.iter().flat_map(Resources::iter) {
            size.each.set(name, amount);
        }
        size.each.pods = Quantity::ONE;
        size.node_selector.extend(self.node_selector);
        if let Some(stated) = self.scheduling {
            size.scheduling.get_or_insert_default().add(stated);
        }
        size
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::keys;

    fn summary(size: &Size) -> String {
        format!("{} x {} {}", size.executors, size.each.cpu, size.each.memory)
    }

    #[test]
    fn annotations_beat_the_conf_and_ours_beat_yunikorns() {
        let groups = r#"[{"name": "spark-driver", "minMember": 1, "minResource": {"cpu": "9"}},
                         {"name": "workers", "minMember": 5, "minResource": {"cpu": "2", "memory": "1Gi"}}]"#;
        let cases: [(&[(&str, &str)], &str); 5] = [
            (&[], "2 x 1 1408Mi"),
            (&[(keys::EXECUTORS, "7")], "7 x 1 1408Mi"),
            (&[(keys::EXECUTOR_RESOURCES, "cpu=500m")], "2 x 500m 1408Mi"),
            (&[(TASK_GROUPS, groups)], "5 x 2 1Gi"),
            (&[(TASK_GROUPS, groups), (keys::EXECUTORS, "1")], "1 x 2 1Gi"),
        ];
        for (pairs, expected) in cases {
            let annotations =
                pairs.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect();
            let stated = Stated::of(&SchedulingOptions::read(&annotations).unwrap(), &annotations);
            assert_eq!(summary(&stated.over(Size::read("", None, None).unwrap())), expected);
        }
    }

    #[test]
    fn task_groups_with_such_a_resource_state_nothing() {
        let groups = r#"[{"name": "workers", "minMember": 5, "minResource": {"a\nb": "1"}}]"#;
        let stated = Stated::of(
            &SchedulingOptions::default(),
            &[(TASK_GROUPS.into(), groups.into())].into(),
        );
        assert_eq!((stated.executors, stated.each), (None, None));
    }
}
