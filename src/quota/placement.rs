//! Which queue an application goes to.

use std::sync::Arc;

use smol_str::SmolStr;

use super::tree::{Standing, Tree};
use super::{Rule, Source, is_user_name};
use crate::model::syntax::Quoted;
use crate::model::{Assignment, Labels, NamespaceFacts, QueuePath, User};

const DEFAULT_QUEUE: &str = "root.default";

pub struct Submission<'a> {
    pub user: &'a User,
    pub requested_queue: &'a str,
    pub namespace: &'a NamespaceFacts,
    pub tags: &'a Labels,
}

/// Why one rule gave no queue.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Miss {
    #[error("the pod asks for no queue")]
    NoRequest,
    #[error("the tag {} is not set", Quoted(.0))]
    NoTag(SmolStr),
    #[error("its filter leaves this user out")]
    Filtered,
    #[error("{0} does not exist")]
    Absent(QueuePath),
    #[error("{0} is a parent queue")]
    Parent(QueuePath),
    #[error("{0} is draining")]
    Draining(QueuePath),
    #[error("{0} is a leaf, so no queue can be made below it")]
    BelowLeaf(QueuePath),
    #[error("the user may not submit to {0}")]
    Closed(QueuePath),
    #[error("{} is not a valid queue name, or is over {} levels deep", Quoted(.0), QueuePath::MAX_DEPTH)]
    BadName(SmolStr),
    #[error("its parent rule gives the leaf {0}")]
    LeafAsParent(QueuePath),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("{} is not a user name that queues accept", Quoted(.0))]
    BadUser(SmolStr),
    #[error("no queue takes this pod of user {}: {}", Quoted(user), listed(misses))]
    NoQueue { user: SmolStr, misses: Misses },
}

type Misses = Vec<(String, Miss)>;

/// One placement rule, and the queue that it gave or why it gave none.
#[derive(Debug, serde::Deserialize, serde::Serialize)]
pub struct Trial {
    pub rule: String,
    /// Its place among the rules, from 0. The default queue has none.
    #[serde(skip)]
    pub position: Option<usize>,
    pub queue: Option<QueuePath>,
    pub miss: Option<String>,
}

fn listed(misses: &[(String, Miss)]) -> String {
    misses.iter().map(|(rule, miss)| format!("{rule}: {miss}")).collect::<Vec<_>>().join("; ")
}

impl Miss {
    /// After one of these, no further rule is tried.
    fn is_fault(&self) -> bool {
        matches!(self, Self::BadName(_) | Self::LeafAsParent(_))
    }
}

/// YuniKorn's own tags that cannot name a queue. berth never sets them, and no label stands in.
pub fn is_unset_tag(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    matches!(
        key.as_str(),
        "namespace.resourcequota"
            | "namespace.resourceguaranteed"
            | "namespace.resourcemaxapps"
            | "application.create.force"
            | "yunikorn.apache.org/task-groups"
            | "yunikorn.apache.org/schedulingpolicyparameters"
    )
}

impl Submission<'_> {
    fn tag(&self, key: &str) -> Option<&str> {
        if key.eq_ignore_ascii_case("namespace") {
            Some(&self.namespace.name)
        } else if key.eq_ignore_ascii_case("namespace.parentqueue") {
            self.namespace.parent_queue.as_deref()
        } else {
            let found = self.tags.iter().find(|(label, _)| label.eq_ignore_ascii_case(key));
            found.filter(|_| !is_unset_tag(key)).map(|(_, value)| value.as_str())
        }
    }
}

/// A user with no groups is in one of the same name.
fn with_own_group(user: &User) -> User {
    let groups =
        if user.groups.is_empty() { vec![(*user.name).into()] } else { user.groups.clone() };
    User { name: user.name.clone(), groups }
}

impl Tree {
    pub fn place(&self, submission: &Submission<'_>) -> Result<Assignment, Rejection> {
        let name = &*submission.user.name;
        if name.is_empty() || !submission.user.groups.is_empty() && !is_user_name(name) {
            return Err(Rejection::BadUser(name.into()));
        }
        let (user, mut misses) = (with_own_group(submission.user), Vec::new());
        let queue =
            self.by_rules_or_default(&Submission { user: &user, ..*submission }, &mut misses);
        let (_, queue) = queue.ok_or_else(|| Rejection::NoQueue { user: name.into(), misses })?;
        Ok(self.assignment(queue, Arc::new(user)))
    }

    /// For an application that is running already, and so cannot be refused.
    pub fn recover(&self, submission: &Submission<'_>) -> Assignment {
        let user = if submission.user.name.is_empty() {
            User::nobody()
        } else {
            with_own_group(submission.user)
        };
        let queue = self.by_rules(&Submission { user: &user, ..*submission }, &mut Vec::new());
        self.assignment(
            queue.map_or_else(|| QueuePath::RECOVERY.into(), |(_, queue)| queue),
            Arc::new(user),
        )
    }

    pub fn assignment(&self, queue: QueuePath, user: Arc<User>) -> Assignment {
        let configured = self.upward(&queue).find(|(_, above)| above.standing != Standing::Dynamic);
        let configured_parent = configured
            .filter(|(path, _)| *path != &*queue && !queue.is_recovery())
            .map(|(path, _)| path.into());
        Assignment { queue, configured_parent, user }
    }

    /// Each rule that [`Tree::place`] tries, in order.
    pub fn trials(&self, submission: &Submission<'_>) -> Vec<Trial> {
        let (user, mut misses) = (with_own_group(submission.user), Vec::new());
        let found =
            self.by_rules_or_default(&Submission { user: &user, ..*submission }, &mut misses);
        let failed = misses.into_iter().map(|(rule, miss)| (rule, None, Some(miss.to_string())));
        let all = failed.chain(found.map(|(rule, queue)| (rule, Some(queue), None)));
        let position = |rule: &String| {
            self.config.rules.iter().enumerate().position(|(at, own)| own.title(at) == *rule)
        };
        all.map(|(rule, queue, miss)| Trial { position: position(&rule), rule, queue, miss })
            .collect()
    }

    fn by_rules_or_default(
        &self,
        submission: &Submission<'_>,
        misses: &mut Misses,
    ) -> Option<(String, QueuePath)> {
        self.by_rules(submission, misses).or_else(|| {
            let default = self.existing(DEFAULT_QUEUE.into());
            self.attempt("the default queue".into(), default, Some(submission.user), misses)
        })
    }

    fn by_rules(
        &self,
        submission: &Submission<'_>,
        misses: &mut Misses,
    ) -> Option<(String, QueuePath)> {
        let user = submission.user;
        let mut first = |skips_acl: &dyn Fn(&Rule) -> bool| {
            self.config.rules.iter().enumerate().find_map(|(position, rule)| {
                self.attempt(
                    rule.title(position),
                    self.yielded(rule, submission),
                    (!skips_acl(rule)).then_some(user),
                    misses,
                )
            })
        };
        if !user.is_unstamped() {
            return first(&|_| false);
        }
        // Nobody knows who made a workload from before berth, so no ACL lists its user. The ACL is
        // therefore skipped for a rule whose queue the pod cannot choose. A rule with a fixed queue is
        // tried that way last, as its ACL may be all that keeps other namespaces out.
        let is_unsteered = |rule: &Rule| {
            rule.sources()
                .all(|source| source.is_of_namespace() || matches!(source, Source::Fixed(_)))
        };
        first(&|rule| is_unsteered(rule) && rule.sources().any(Source::is_of_namespace))
            .or_else(|| first(&is_unsteered))
    }

    /// With no `user`, no ACL is checked.
    fn attempt(
        &self,
        rule: String,
        yielded: Result<QueuePath, Miss>,
        user: Option<&User>,
        misses: &mut Misses,
    ) -> Option<(String, QueuePath)> {
        if misses.last().is_some_and(|(_, miss)| miss.is_fault()) {
            return None;
        }
        match yielded.and_then(|path| self.usable(path, user)) {
            Ok(path) => return Some((rule, path)),
            Err(miss) => misses.push((rule, miss)),
        }
        None
    }

    fn existing(&self, path: QueuePath) -> Result<QueuePath, Miss> {
        if self.get(&path).is_some() { Ok(path) } else { Err(Miss::Absent(path)) }
    }

    /// Only a parent rule can yield a path that does not start at the root.
    fn yielded(&self, rule: &Rule, submission: &Submission<'_>) -> Result<QueuePath, Miss> {
        let text = match &rule.source {
            Source::Provided => Some(submission.requested_queue)
                .filter(|text| !text.is_empty())
                .ok_or(Miss::NoRequest)?,
            Source::Tag(key) => submission
                .tag(key)
                .filter(|text| !text.is_empty())
                .ok_or_else(|| Miss::NoTag(key.clone()))?,
            Source::User => &submission.user.name,
            Source::Fixed(value) => value,
        };
        if !rule.filter.lets_through(submission.user) {
            return Err(Miss::Filtered);
        }
        let bad_name = || Miss::BadName(text.into());
        let path = match rule.source {
            Source::Fixed(_) if text.starts_with(QueuePath::ROOT) => text.into(),
            Source::Fixed(_) => self.base(rule, submission)?.child(text),
            Source::Provided | Source::Tag(_) if text.starts_with("root.") => {
                QueuePath::parse(text).ok_or_else(bad_name)?
            }
            _ => {
                let name =
                    Some(text.replace('.', "_dot_")).filter(|name| QueuePath::is_valid_name(name));
                let name = name.ok_or_else(bad_name)?;
                self.base(rule, submission)?.child(&name)
            }
        };
        if rule.create { Ok(path) } else { self.existing(path) }
    }

    fn base(&self, rule: &Rule, submission: &Submission<'_>) -> Result<QueuePath, Miss> {
        let root = QueuePath::from(QueuePath::ROOT);
        let Some(parent) = &rule.parent else { return Ok(root) };
        let path = self.yielded(parent, submission)?;
        let path = if path.starts_with("root.") { path } else { root.child(&path) };
        match self.get(&path) {
            Some(queue) if !queue.settings.is_parent => Err(Miss::LeafAsParent(path)),
            _ => Ok(path),
        }
    }

    fn usable(&self, path: QueuePath, user: Option<&User>) -> Result<QueuePath, Miss> {
        let Some((deepest, queue)) = self.upward(&path).next() else {
            return Err(Miss::Absent(path));
        };
        let exists = deepest == &*path;
        let draining = self.upward(&path).find(|(_, above)| above.standing == Standing::Draining);
        if let Some((draining, _)) = draining {
            Err(Miss::Draining(draining.into()))
        } else if path.is_recovery() || user.is_some_and(|user| !self.may_submit(&path, user)) {
            Err(Miss::Closed(path))
        } else if exists && queue.settings.is_parent {
            Err(Miss::Parent(path))
        } else if !exists && !queue.settings.is_parent {
            Err(Miss::BelowLeaf(deepest.into()))
        } else {
            Ok(path)
        }
    }

    /// A child cannot take away what an ancestor grants.
    pub fn may_submit(&self, path: &QueuePath, user: &User) -> bool {
        self.upward(path).any(|(_, queue)| {
            queue.settings.submit.grants(user) || queue.settings.admin.grants(user)
        })
    }
}
