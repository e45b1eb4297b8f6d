//! The reference cases, and the order in which waiting pods go.

use std::sync::Arc;

use proptest::prelude::*;
use serde::Deserialize;
use serde_json::Value;

use super::*;
use crate::model::{
    Labels, NamespaceFacts, QueueOrder, QueuePath, ResourceVersion, Resources, User,
};
use crate::samples::{at, compile, seeded};

fn config(text: &str) -> Option<Config> {
    Arc::into_inner(compile(&[("queues.yaml", text)]).policy?.queues?.config)
}

/// `queues` is the YAML list under the root.
fn quotas(queues: &str) -> QuotaCache {
    let mut quotas = QuotaCache::default();
    quotas.reconfigure(&config(&format!("partitions: [{{queues: {queues}}}]")).unwrap().into());
    quotas
}

fn cpu(cores: u32) -> Resources {
    Resources::deserialize(serde_json::json!({"cpu": cores, "pods": 1})).unwrap()
}

/// The part of `name` before a dot is its application. A user is in the group of its first letter.
fn member(
    quotas: &QuotaCache,
    name: &str,
    queue: &str,
    user: &str,
    (priority, second): (i32, i64),
) -> Member {
    let user = User { name: user.into(), groups: vec![user[..1].into()] };
    let affiliation = Affiliation {
        namespace: "default".into(),
        app: name.split('.').next().unwrap().into(),
        assignment: quotas.tree.assignment(queue.into(), user.into()),
        // The cache keeps no names, so `granted` finds the pod's here.
        service_account: name.into(),
    };
    Member {
        affiliation: affiliation.into(),
        order: QueueOrder::new(
            priority,
            Some(at(second)).into(),
            ResourceVersion::default(),
            name.into(),
        ),
        cost: cpu(1).into(),
        stage: Stage::Waiting,
        lasts: false,
    }
}

/// Adds pods in order of age, as name, queue, user and priority.
fn submit(quotas: &mut QuotaCache, pods: &[(&str, &str, &str, i32)]) {
    for (second, (name, queue, user, priority)) in (0..).zip(pods) {
        quotas.insert(member(quotas, name, &format!("root.{queue}"), user, (*priority, second)));
    }
}

fn granted(quotas: &mut QuotaCache) -> String {
    std::iter::from_fn(|| {
        quotas.park_those_that_do_not_fit();
        let uid = quotas.next_waiting()?;
        quotas.charge(&uid);
        Some(quotas.member(&uid)?.affiliation.service_account.to_string())
    })
    .collect::<Vec<_>>()
    .join(" ")
}

/// Where berth corrects a quirk of YuniKorn.
const CORRECTED: [(&str, &str); 13] = [
    ("acl-dotted-group", "root.batch"),
    ("acl-service-account", "root.batch"),
    ("create-below-leaf", "root.ana"),
    ("create-below-leaf-forced", "root.@recovery@"),
    ("draining-parent-create", "root.ana"),
    ("draining-parent-dynamic-leaf", "rejected"),
    ("filter-capital-deny", "root.rest"),
    ("forced-fault", "root.@recovery@"),
    ("identity-leading-digit", "root.batch"),
    ("invalid-capital-root", "root.batch"),
    ("invalid-fixed-capitals", "root.prod"),
    ("invalid-fixed-parent-unflagged", "root.teams.ana"),
    ("recovery-named-with-create", "rejected"),
];

fn outcome(case: &Value) -> String {
    let text = case["config"].as_str().unwrap();
    let (Some(first), Some(mut second)) = (config(text), config(text)) else {
        return "configError".into();
    };
    let mut quotas = QuotaCache::default();
    quotas.reconfigure(&first.into());
    for state in ["draining", "dynamic"] {
        for path in
            case["state"][state].as_array().into_iter().flatten().map(|path| path.as_str().unwrap())
        {
            quotas.insert(member(&quotas, &path.replace('.', "-"), path, "resident", (0, 0)));
            second.queues.remove(path);
        }
    }
    quotas.reconfigure(&second.into());

    let app = &case["app"];
    let user =
        User::deserialize(serde_json::json!({"username": app["user"], "groups": app["groups"]}))
            .unwrap();
    let tags = Labels::deserialize(&app["tags"]).unwrap();
    let own = |key: &str| {
        tags.iter().find(|(tag, _)| tag.eq_ignore_ascii_case(key)).map(|(_, value)| value.clone())
    };
    let name = own("namespace").unwrap_or_default().as_str().into();
    let namespace = &NamespaceFacts {
        name,
        parent_queue: own("namespace.parentqueue"),
        ..NamespaceFacts::default()
    };
    let submission = Submission {
        user: &user,
        requested_queue: app["queue"].as_str().unwrap(),
        namespace,
        tags: &tags,
    };
    let placed = if app["forced"] == true {
        Ok(quotas.tree.recover(&submission))
    } else {
        quotas.tree.place(&submission)
    };
    placed.map_or("rejected".into(), |assignment| assignment.queue.to_string())
}

#[test]
fn every_reference_case_has_its_outcome() {
    let file: Value =
        serde_json::from_str(include_str!("../../tests/fixtures/placement-cases.json")).unwrap();
    let cases = file["cases"].as_array().unwrap();
    assert_eq!(cases.len(), 163);
    let mut wrong = Vec::new();
    for case in cases {
        let (kind, value) = case["expect"].as_object().unwrap().iter().next().unwrap();
        let corrected =
            CORRECTED.iter().find(|(id, _)| case["id"] == *id).map(|(_, outcome)| *outcome);
        assert!(corrected.is_none() || case["quirk"] == true, "{}", case["id"]);
        let (expected, found) = (corrected.or(value.as_str()).unwrap_or(kind), outcome(case));
        wrong.extend(
            (found != expected).then(|| format!("{}: {found}, not {expected}", case["id"])),
        );
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn siblings_take_turns_by_their_share_of_the_guarantee() {
    let mut quotas = quotas(
        "[{name: p, resources: {max: {vcore: 8}}, queues: [
            {name: a, resources: {guaranteed: {vcore: 3}}}, {name: b, resources: {guaranteed: {vcore: 1}}}]}]",
    );
    for n in 0..10 {
        submit(
            &mut quotas,
            &[(&format!("a{n}"), "p.a", "u", 0), (&format!("b{n}"), "p.b", "u", 0)],
        );
    }
    let order = granted(&mut quotas);
    assert_eq!((order.matches('a').count(), order.matches('b').count()), (6, 2), "{order}");
}

#[test]
fn priority_goes_first_unless_it_is_fenced_offset_or_disabled() {
    for (of_a, of_parent, expected) in [
        ("{}", "{}", "high low"),
        ("{priority.policy: fence}", "{}", "low high"),
        ("{priority.offset: -100}", "{}", "low high"),
        ("{priority.policy: fence, priority.offset: 6}", "{}", "high low"),
        ("{}", "{application.sort.priority: disabled}", "low high"),
    ] {
        let mut quotas = quotas(&format!(
            "[{{name: p, resources: {{max: {{vcore: 9}}}}, properties: {of_parent},
                queues: [{{name: a, properties: {of_a}}}, {{name: b}}]}}]"
        ));
        submit(&mut quotas, &[("running", "p.a", "u", 0)]);
        granted(&mut quotas);
        submit(&mut quotas, &[("low", "p.b", "u", 5), ("high", "p.a", "u", 10)]);
        assert_eq!(granted(&mut quotas), expected, "{of_a} {of_parent}");
    }
}

#[test]
fn applications_go_by_age_or_by_share() {
    for (policy, expected) in
        [("fifo", "urgent x.1 x.2 y.1 y.2"), ("fair", "urgent x.1 y.1 x.2 y.2")]
    {
        let mut quotas = quotas(&format!(
            "[{{name: q, resources: {{max: {{vcore: 9}}}}, properties: {{application.sort.policy: {policy}}}}}]"
        ));
        submit(
            &mut quotas,
            &[
                ("x.1", "q", "u", 0),
                ("y.1", "q", "u", 0),
                ("y.2", "q", "u", 0),
                ("x.2", "q", "u", 0),
                ("urgent", "q", "u", 1),
            ],
        );
        assert_eq!(granted(&mut quotas), expected);
    }
}

#[test]
fn a_pod_that_does_not_fit_blocks_no_smaller_one_and_is_told_by_how_much() {
    let mut quotas = quotas("[{name: q, resources: {max: {vcore: 4, nvidia.com/gpu: 0}}}]");
    for (second, (name, cores)) in
        (0..).zip([("first", 2), ("large", 3), ("huge", 5), ("small", 1)])
    {
        quotas.insert(Member {
            cost: cpu(cores).into(),
            ..member(&quotas, name, "root.q", "u", (0, second))
        });
    }
    assert_eq!(granted(&mut quotas), "first small");
    let why = |name: &str| {
        quotas.shortfall(quotas.member(&name.into()).unwrap(), None).unwrap().to_string()
    };
    assert_eq!(why("large"), "queue root.q is 2 cpu short: 3 of 4 is in use, and the pod needs 3");
    assert_eq!(
        why("huge"),
        "the pod can never fit: it needs 5 cpu, and the limit of queue root.q is 4"
    );
    quotas.remove(&"first".into());
    assert_eq!(granted(&mut quotas), "large");
}

#[test]
fn a_running_application_may_add_pods_past_maxapplications() {
    let mut quotas = quotas("[{name: q, maxapplications: 1}]");
    submit(&mut quotas, &[("x.1", "q", "u", 0), ("y.1", "q", "u", 0), ("x.2", "q", "u", 0)]);
    assert_eq!(granted(&mut quotas), "x.1 x.2");
    quotas.remove(&"x.1".into());
    assert_eq!(granted(&mut quotas), "");
    quotas.remove(&"x.2".into());
    assert_eq!(granted(&mut quotas), "y.1");
}

#[test]
fn each_user_has_an_allowance_and_a_group_shares_one() {
    let mut quotas = quotas(
        "[{name: Users, limits: [{users: [ana], maxresources: {vcore: 2}}, {users: ['*'], maxapplications: 1}]},
          {name: groups, limits: [{groups: [a], maxresources: {vcore: 2}}, {groups: ['*'], maxresources: {vcore: 1}}]}]",
    );
    let users = ["ana", "ana", "ana", "al", "al", "bo", "cy"];
    for (queue, expected) in [("users", "0 1 3 5 6"), ("groups", "0 1 5")] {
        for (n, user) in (0..).zip(users) {
            quotas.insert(member(
                &quotas,
                &format!("{queue}{n}"),
                &format!("root.{queue}"),
                user,
                (0, n),
            ));
        }
        assert_eq!(granted(&mut quotas).replace(queue, ""), expected);
    }
}

#[test]
fn a_dynamic_leaf_takes_the_template_and_then_the_namespaces_quota() {
    let mut quotas =
        quotas("[{name: p, parent: true, childtemplate: {resources: {max: {vcore: 1}}}}]");
    submit(
        &mut quotas,
        &[
            ("a", "p.mid.leaf", "u", 0),
            ("b", "p.mid.leaf", "u", 0),
            ("c", "p.mid.leaf", "u", 0),
            ("d", "p.mid.other", "u", 0),
        ],
    );
    assert_eq!(granted(&mut quotas), "a d");
    let annotations = serde_json::json!({"metadata": {"annotations": {"yunikorn.apache.org/namespace.quota": "{\"cpu\": \"2\"}"}}});
    let namespace = crate::model::object::NamespaceObject::deserialize(annotations).unwrap().into();
    quotas.apply_namespace_quota(&"root.p.mid.leaf".into(), &namespace);
    assert_eq!(granted(&mut quotas), "b");
    for name in ["a", "b", "c", "d"] {
        quotas.remove(&name.into());
    }
    assert_eq!(quotas.tree.all().count(), 2, "dynamic queues go with their last pod");
}

proptest! {
    #![proptest_config(seeded(300))]

    /// A literal recount stands beside the quota cache, whose lines are parked and reopened.
    #[test]
    fn no_limit_is_broken_and_no_pod_that_fits_is_left_waiting(
        steps in prop::collection::vec((0..20_usize, 0..3_usize, 0..2_usize, 1..4_u32, any::<bool>()), 1..60),
    ) {
        let tree = "[{name: p, resources: {max: {vcore: 7}}, limits: [{users: ['*'], maxresources: {vcore: 5}}],
                      queues: [{name: a, resources: {max: {vcore: 4}}}, {name: b}]},
                     {name: c, resources: {max: {vcore: 3}}}]";
        let (mut quotas, mut live) = (quotas(tree), std::collections::BTreeMap::new());
        for (second, (n, queue, user, cores, reload)) in (0..).zip(steps) {
            let (name, queue, user) = (format!("app{}.{n}", n % 4), ["root.p.a", "root.p.b", "root.c"][queue], ["u", "v"][user]);
            if live.remove(&name).is_some() {
                quotas.remove(&name.as_str().into());
            } else {
                quotas.insert(Member { cost: cpu(cores).into(), ..member(&quotas, &name, queue, user, (0, second)) });
                live.insert(name, (queue, user, cores));
            }
            if reload {
                quotas.reconfigure(&quotas.tree.config.clone());
            }
            granted(&mut quotas);

            let is_charged = |name: &str| quotas.member(&name.into()).unwrap().stage == Stage::Charged;
            let used = |prefix: &str, who: Option<&str>| -> u32 {
                let counted = live.iter().filter(|(name, (queue, user, _))| {
                    is_charged(name) && queue.starts_with(prefix) && who.is_none_or(|who| who == *user)
                });
                counted.map(|(_, (.., cores))| cores).sum()
            };
            for (name, (queue, user, cores)) in &live {
                let more = if is_charged(name) { 0 } else { *cores };
                let limits = [("root.p", None, 7), ("root.p", Some(*user), 5), ("root.p.a", None, 4), ("root.c", None, 3)];
                let mut binding = limits.iter().filter(|(prefix, ..)| queue.starts_with(prefix));
                prop_assert_eq!(binding.all(|(prefix, who, max)| used(prefix, *who) + more <= *max), is_charged(name));
            }
            prop_assert_eq!(quotas.tree.get(QueuePath::ROOT).unwrap().used.resources.cpu, cpu(used("root", None)).cpu);
        }
    }
}

#[test]
fn only_the_service_account_of_the_oldest_pod_inherits() {
    let mut quotas = quotas("[{name: q}]");
    for (second, (name, account)) in
        (0..).zip([("app.driver", "spark"), ("app.executor", "default")])
    {
        let mut pod = member(&quotas, name, "root.q", "ana", (0, second));
        Arc::get_mut(&mut pod.affiliation).unwrap().service_account = account.into();
        quotas.insert(pod);
    }
    let inherits = |account: &str| {
        let creator = User {
            name: format!("system:serviceaccount:default:{account}").as_str().into(),
            groups: Vec::new(),
        };
        quotas.first_pod(&"default".into(), &"app".into(), &creator).is_some()
    };
    assert_eq!((inherits("spark"), inherits("default")), (true, false));
    assert_eq!(QueuePath::parse(&format!("root{}", ".x".repeat(32))), None);
}
