//! The queues of one partition.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_saphyr::{Location, Spanned};

use super::document::{Partition, Queue};
use super::limits::Inherited;
use super::{Checker, preemption, text_of};
use crate::model::syntax::{Quoted, closest};
use crate::model::{QueuePath, Quota, ResourceLimits};
use crate::policy::Severity;
use crate::policy::document::{Pairs, Text};
use crate::quota::{Acl, Limit, Names, Order, Settings, Template, is_group_name, is_user_name};

const PROPERTIES: [&str; 4] =
    ["application.sort.policy", "application.sort.priority", "priority.policy", "priority.offset"];

#[derive(Default)]
pub struct Tree {
    pub queues: BTreeMap<QueuePath, Arc<Settings>>,
    /// The queues with a literal `parent: true`, and the root.
    pub declared_parents: BTreeSet<QueuePath>,
    pub lines: BTreeMap<QueuePath, u64>,
}

/// What a queue takes from those above it.
#[derive(Clone, Default)]
struct Above {
    max: ResourceLimits,
    applications: Option<std::num::NonZeroU64>,
    order: Order,
    template: Option<Arc<Template>>,
    limits: Inherited,
}

/// A queue as written. The root may be implied, and take its children and limits from the partition.
struct QueueDocument<'a> {
    queue: &'a Queue,
    children: &'a [Spanned<Queue>],
    limits: &'a [Spanned<super::document::Limit>],
    at: Location,
}

impl Checker<'_> {
    pub(super) fn tree(&mut self, partition: &Spanned<Partition>) -> Tree {
        let mut tree = Tree::default();
        let Some(top) = &partition.value.queues else {
            self.error(partition.referenced, "a partition needs `queues`");
            return tree;
        };
        let implied = Queue::default();
        let (root, children, at) = match top.as_slice() {
            [only] if text_of(only.value.name.as_ref()).eq_ignore_ascii_case(QueuePath::ROOT) => {
                (&only.value, &only.value.queues, only.referenced)
            }
            _ => (&implied, top, partition.referenced),
        };
        if root.resources.max.is_some() || root.resources.guaranteed.is_some() {
            self.error(at, "root takes no max or guaranteed; its maximum is the cluster");
        }
        let (own, shared) = (&root.limits, &partition.value.limits);
        if !own.is_empty()
            && !shared.is_empty()
            && self.limits(own, &Quota::default()) != self.limits(shared, &Quota::default())
        {
            self.error(at, "root's limits differ from the partition's; keep one of the two");
        }
        let written = QueueDocument {
            queue: root,
            children,
            limits: if own.is_empty() { shared } else { own },
            at,
        };
        self.queue(&mut tree, QueuePath::ROOT.into(), &written, Above::default());
        tree
    }

    /// Returns what the queue adds to the sum of its parent's guarantees.
    fn queue(
        &mut self,
        tree: &mut Tree,
        path: QueuePath,
        written: &QueueDocument<'_>,
        mut above: Above,
    ) -> ResourceLimits {
        let &QueueDocument { queue, children, at, .. } = written;
        let quota = self.quota(&queue.resources, queue.maxapplications.as_ref());
        self.must_fit(at, ("the guarantee", &quota.guaranteed), ("the queue's max", &quota.max));
        self.must_fit(at, ("the max", &quota.max), ("an ancestor's max", &above.max));
        if let Some(most) =
            above.applications.filter(|most| quota.max_applications.is_none_or(|own| own > *most))
        {
            let message = format!(
                "the parent has maxapplications {most}, so this queue needs one from 1 to {most}"
            );
            self.error(at, message);
        }
        let limits: Vec<Limit> = self.limits(written.limits, &quota);
        self.inherit_limits(written.limits, &limits, &mut above.limits);

        let is_declared_parent = queue.parent || &*path == QueuePath::ROOT;
        let is_parent = is_declared_parent || !children.is_empty();
        above.order =
            self.order(&queue.properties, Order { fence: false, offset: 0, ..above.order });
        above.template = self.template(written, is_parent).or(above.template);
        above.max = above.max.least_with(&quota.max);
        above.applications = quota.max_applications;

        let mut promised = ResourceLimits::default();
        for child in children {
            let Some(path) = self.child_path(tree, &path, child) else { continue };
            let Queue { queues, limits, .. } = &child.value;
            let written = QueueDocument {
                queue: &child.value,
                children: queues,
                limits,
                at: child.referenced,
            };
            promised = promised.plus(&self.queue(tree, path, &written, above.clone()));
        }
        self.must_fit(
            at,
            ("the children's total guarantee", &promised),
            ("the queue's guarantee", &quota.guaranteed),
        );
        self.must_fit(at, ("the children's total guarantee", &promised), ("the max", &above.max));

        let contribution =
            if quota.guaranteed.is_empty() { promised } else { quota.guaranteed.clone() };
        let [submit, admin] = [&queue.submitacl, &queue.adminacl]
            .map(|acl| acl.as_ref().map(|acl| self.acl(acl)).unwrap_or_default());
        let settings = Settings {
            is_parent,
            submit,
            admin,
            quota,
            order: above.order,
            preemption: self.preemption_keys(&queue.properties),
            limits,
            template: above.template,
        };
        if is_declared_parent {
            tree.declared_parents.insert(path.clone());
        }
        tree.lines.insert(path.clone(), at.line());
        tree.queues.insert(path, Arc::new(settings));
        contribution
    }

    fn child_path(
        &mut self,
        tree: &Tree,
        parent: &QueuePath,
        child: &Spanned<Queue>,
    ) -> Option<QueuePath> {
        let name = text_of(child.value.name.as_ref());
        let path = parent.child(name);
        let at = child.value.name.as_ref().map_or(child.referenced, |name| name.referenced);
        let problem = if !QueuePath::is_valid_name(name) {
            "a queue's name is 1 to 64 letters, digits or _:#/@-"
        } else if QueuePath::parse(&path).is_none() {
            "queues nest at most 32 deep"
        } else if path.is_recovery() {
            "the recovery queue cannot be configured"
        } else if tree.queues.contains_key(&path) {
            "another queue here has this name, ignoring case"
        } else {
            return Some(path);
        };
        self.error(at, format!("{}: {problem}", Quoted(name)));
        None
    }

    fn template(&mut self, written: &QueueDocument<'_>, is_parent: bool) -> Option<Arc<Template>> {
        let template = &written.queue.childtemplate;
        let mut amounts =
            [&template.resources.max, &template.resources.guaranteed].into_iter().flatten();
        if template.maxapplications.is_none()
            && template.properties.0.is_empty()
            && amounts.all(|pairs| pairs.0.is_empty())
        {
            return None;
        }
        if !is_parent {
            self.unused(written.at, "the childtemplate of a leaf");
            return None;
        }
        let quota = self.quota(&template.resources, template.maxapplications.as_ref());
        Some(Arc::new(Template {
            quota,
            order: self.order(&template.properties, Order::default()),
            preemption: self.preemption_keys(&template.properties),
        }))
    }

    fn order(&mut self, properties: &Pairs, mut order: Order) -> Order {
        for (key, value) in &properties.0 {
            let word = value.value.to_lowercase();
            let mut is = |on: &str, off: &str| {
                if word != on && word != off {
                    // YuniKorn takes any unknown word as the default, so only a likely typo is an
                    // error.
                    let is_slip = word.is_empty() || closest(&word, [on]).is_some();
                    let severity = if is_slip { Severity::Error } else { Severity::Warning };
                    self.report(
                        severity,
                        value.referenced,
                        format!("this would mean {off}; write {on} or {off}"),
                    );
                }
                word == on
            };
            match key.value.as_str() {
                "application.sort.policy" if word == "stateaware" => {
                    self.unused(value.referenced, "stateaware, which it takes as fifo,");
                    order.fair = false;
                }
                "application.sort.policy" => order.fair = is("fair", "fifo"),
                "application.sort.priority" => order.priority_second = is("disabled", "enabled"),
                "priority.policy" => order.fence = is("fence", "default"),
                "priority.offset" => {
                    order.offset = word.parse().unwrap_or_else(|_| {
                        self.error(value.referenced, "this is not a 32-bit integer");
                        0
                    });
                }
                other if preemption::PROPERTIES.contains(&other) => {}
                other => match closest(other, PROPERTIES)
                    .or_else(|| closest(other, preemption::PROPERTIES).filter(|_| self.preempts))
                {
                    Some(likely) => self.error(
                        key.referenced,
                        format!("there is no such property; did you mean {likely}?"),
                    ),
                    None => self.unused(key.referenced, format!("the property {}", Quoted(other))),
                },
            }
        }
        order
    }

    fn acl(&mut self, acl: &Text) -> Acl {
        let (text, at) = (acl.value.as_str(), acl.referenced);
        if text.matches(' ').count() > 1 || text.split_whitespace().count() > 2 {
            self.error(
                at,
                "an ACL is `users groups`: two comma lists with one space between, and no other",
            );
            return Acl::default();
        }
        let (users, groups) = text.split_once(' ').unwrap_or((text, ""));
        if [users, groups].iter().any(|list| list.trim() == "*") {
            return Acl { users: Names::Everyone, groups: Names::Nobody };
        }
        let mut names = |list: &str, is_valid| {
            self.valid_names(
                list.trim().split(',').filter(|name| !name.is_empty()).map(|name| (name, at)),
                is_valid,
                Severity::Warning,
            )
        };
        Acl { users: names(users, is_user_name), groups: names(groups, is_group_name) }
    }

    pub(super) fn valid_names<'t>(
        &mut self,
        names: impl Iterator<Item = (&'t str, Location)>,
        is_valid: fn(&str) -> bool,
        severity: Severity,
    ) -> Names {
        let mut kept = Vec::new();
        for (name, at) in names {
            if is_valid(name) {
                kept.push(name.into());
            } else {
                let name = Quoted(name);
                let message =
                    format!("{name} is not a valid name in this list, and matches nobody");
                self.report(severity, at, message);
            }
        }
        Names::Listed(kept)
    }
}
