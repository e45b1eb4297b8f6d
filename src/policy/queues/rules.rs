//! Placement rules and their filters.

use regex::Regex;
use serde_saphyr::Spanned;

use super::tree::Tree;
use super::{Checker, document, text_of};
use crate::model::QueuePath;
use crate::model::syntax::Quoted;
use crate::policy::Severity;
use crate::policy::document::Text;
use crate::quota::{Acl, Filter, Names, Rule, Source, is_group_name, is_unset_tag, is_user_name};

type SpannedRule = Spanned<document::Rule>;

/// Whether a rule names the application's queue, or is the `parent` of another rule.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Nesting {
    Top,
    Parent,
}

impl Checker<'_> {
    pub(super) fn rules(&mut self, written: &[SpannedRule], tree: &Tree) -> Vec<Rule> {
        if written.is_empty() {
            return vec![Rule {
                source: Source::Provided,
                create: false,
                parent: None,
                filter: Filter::default(),
            }];
        }
        let checked = |written| {
            let rule = self.rule(written, Nesting::Top)?;
            self.fixed_prefix(written, tree);
            Some(rule)
        };
        written.iter().filter_map(checked).collect()
    }

    fn rule(&mut self, written: &SpannedRule, nesting: Nesting) -> Option<Rule> {
        let document::Rule { create, parent, filter, .. } = &written.value;
        let (source, filter) = (self.source(written, nesting), self.filter(filter));
        let parent = match parent {
            Some(parent) => Some(Box::new(self.rule(parent, Nesting::Parent)?)),
            None => None,
        };
        Some(Rule { source: source?, create: *create, parent, filter })
    }

    fn source(&mut self, written: &SpannedRule, nesting: Nesting) -> Option<Source> {
        let document::Rule { name, value, parent, .. } = &written.value;
        let at = value.as_ref().map_or(written.referenced, |value| value.referenced);
        let (name, value) =
            (text_of(name.as_ref()).to_lowercase(), text_of(value.as_ref()).to_lowercase());
        let is_parent = nesting == Nesting::Parent;
        let is_absolute = value.starts_with(QueuePath::ROOT);
        let problem = match name.as_str() {
            "provided" | "user" => {
                if !value.is_empty() {
                    self.unused(at, format!("the value of a {name} rule"));
                }
                return Some(if name == "user" { Source::User } else { Source::Provided });
            }
            "tag" | "fixed" if value.is_empty() => format!("a {name} rule needs a `value`"),
            "tag" => {
                if is_unset_tag(&value) {
                    self.warn(at, "berth never sets this tag, so the rule always misses");
                }
                return Some(Source::Tag(value.into()));
            }
            "fixed" if !value.split('.').all(QueuePath::is_valid_name) => {
                format!("{} is not a valid queue path", Quoted(&value))
            }
            "fixed" if is_absolute && parent.is_some() => {
                "a fixed rule that starts with root cannot have a parent".into()
            }
            "fixed" if is_absolute && !is_parent && QueuePath::parse(&value).is_none() => {
                format!("a value that starts with root is taken as a full path; write root.{value}")
            }
            "fixed" => {
                if is_parent && value == QueuePath::ROOT {
                    self.warn(
                        at,
                        "as in YuniKorn, this puts queues under root.root; remove the parent rule",
                    );
                }
                return Some(Source::Fixed(value.into()));
            }
            _ => {
                self.error(
                    written.referenced,
                    format!("{} is not a rule; use provided, user, tag or fixed", Quoted(&name)),
                );
                return None;
            }
        };
        self.error(at, problem);
        None
    }

    fn filter(&mut self, filter: &document::Filter) -> Filter {
        let kind = filter.kind.as_ref().map(|kind| (kind.value.to_lowercase(), kind.referenced));
        if let Some((_, at)) = kind.as_ref().filter(|(kind, _)| kind != "allow" && kind != "deny") {
            self.error(*at, "a filter's type must be allow or deny");
        }
        let deny = kind.is_some_and(|(kind, _)| kind == "deny");
        let lists = [&filter.users, &filter.groups];
        let [users, groups] = lists.map(|list| list.as_ref().map_or(&[][..], |list| &list.value));
        if users.is_empty() && groups.is_empty() {
            if let Some(list) = lists.into_iter().flatten().next() {
                self.error(
                    list.referenced,
                    "a filter that lists nobody is for everybody; list someone, or remove the list",
                );
            }
            return Filter { deny, matching: None };
        }
        // An invalid name matches nobody, so in a deny filter it would let in whom it was meant to
        // stop.
        let severity = if deny { Severity::Error } else { Severity::Warning };
        let users = self.filter_names(users, is_user_name, severity);
        let groups = self.filter_names(groups, is_group_name, severity);
        Filter { deny, matching: Some(Acl { users, groups }) }
    }

    fn filter_names(
        &mut self,
        items: &[Text],
        is_valid: fn(&str) -> bool,
        severity: Severity,
    ) -> Names {
        if let [only] = items {
            let is_pattern =
                only.value.contains(['^', '$', '*', '+', '?', '(', ')', '[', '{', '}', '|']);
            if let Some(pattern) = Regex::new(&only.value).ok().filter(|_| is_pattern) {
                return Names::Pattern(pattern);
            }
            // A pod's user may start with a digit, but YuniKorn refuses one alone in a filter.
            if !is_valid(&only.value) || only.value.starts_with(|c: char| c.is_ascii_digit()) {
                self.error(
                    only.referenced,
                    format!("{} is neither a name nor a regular expression", Quoted(&only.value)),
                );
                return Names::Nobody;
            }
        }
        self.valid_names(
            items.iter().map(|item| (item.value.as_str(), item.referenced)),
            is_valid,
            severity,
        )
    }

    /// The part of a rule's path that is the same for every application must make sense in the tree.
    fn fixed_prefix(&mut self, rule: &SpannedRule, tree: &Tree) {
        let mut chain: Vec<_> =
            std::iter::successors(Some(&rule.value), |rule| Some(&rule.parent.as_ref()?.value))
                .collect();
        chain.reverse();
        let fixed: Vec<&str> =
            (chain.iter().take_while(|rule| text_of(rule.name.as_ref()) == "fixed"))
                .map(|rule| text_of(rule.value.as_ref()))
                .collect();
        let joined = fixed.join(".").to_lowercase();
        let path = match joined.as_str() {
            "" => return,
            absolute if absolute.starts_with(QueuePath::ROOT) => QueuePath::from(absolute),
            relative => QueuePath::from(QueuePath::ROOT).child(relative),
        };
        let deepest =
            path.lineage().rev().find_map(|step| Some((step, tree.queues.get(step)?.is_parent)));
        let (at, more_follows) = (rule.referenced, fixed.len() < chain.len());
        match deepest {
            Some((step, is_parent)) if step == &*path => match (is_parent, more_follows) {
                (false, true) => {
                    self.error(at, format!("{path} is a leaf, so it cannot be this rule's parent"))
                }
                (true, false) if tree.declared_parents.contains(&path) => {
                    self.error(at, format!("{path} is a parent; name a leaf"))
                }
                (true, false) => {
                    self.warn(at, format!("{path} has children, so this rule always misses"))
                }
                _ => {}
            },
            Some((step, false)) => {
                self.error(at, format!("{step} is a leaf, so {path} cannot be below it"))
            }
            _ if !rule.value.create => {
                self.error(at, format!("{path} does not exist; add it, or set create: true"))
            }
            _ => {}
        }
    }
}
