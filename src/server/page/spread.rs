//! A group's pods over zones, racks and nodes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::FixedState;
use maud::{Markup, html};
use smol_str::SmolStr;

use super::parts::{Choice, more};
use crate::model::syntax::Counted;
use crate::model::{Group, NodeName, Topology};
use crate::place::Balance;
use crate::runtime::{Cluster, MEASURED_GROUPS};

/// Beyond this many nodes, a cell is too small for a number.
const ROOMY: usize = 400;
/// How many shades a cell with pods can have. Only the fullest nodes get the darkest.
const SHADES: u32 = 4;

struct Summary {
    group: Arc<Group>,
    title: String,
    pods: u32,
    /// Only a Distributed group has one.
    skew: Option<u32>,
    has_drifted: bool,
}

struct Cell {
    node: NodeName,
    pods: u32,
    has_room: bool,
}

type Racks = BTreeMap<Option<SmolStr>, Vec<Cell>>;
type Zones = BTreeMap<Option<SmolStr>, Racks>;

fn summary(group: &Arc<Group>, balance: &Balance<'_>) -> Summary {
    Summary {
        group: group.clone(),
        title: balance.title.clone(),
        pods: balance.shares.iter().map(|share| share.pods).sum(),
        skew: balance.skew,
        has_drifted: balance.has_drifted(),
    }
}

fn zones(balance: &Balance<'_>, topology: &Topology) -> Zones {
    let mut zones = Zones::new();
    for share in &balance.shares {
        let [zone, rack] =
            [&topology.zone_label, &topology.rack_label].map(|key| share.node.label(key).cloned());
        let cell =
            Cell { node: share.node.name.clone(), pods: share.pods, has_room: share.has_room };
        zones.entry(zone).or_default().entry(rack).or_default().push(cell);
    }
    zones
}

/// Two groups can have one title, as two revisions of a workload do.
fn key(group: &Group) -> String {
    format!("{:x}", FixedState::default().hash_one(group))
}

pub fn view(cluster: &Cluster, wanted: Option<&str>) -> Markup {
    let groups = cluster.engine.read(|engine| engine.cache().spread_groups());
    let policy = cluster.engine.policy();
    let measured = groups.iter().take(MEASURED_GROUPS);
    let mut all: Vec<_> = measured
        .filter_map(|group| cluster.balance(group, |found| summary(group, found)))
        .collect();
    all.sort_by_key(|one| Reverse(one.pods));
    let Some(chosen) = all.iter().find(|one| Some(&*key(&one.group)) == wanted).or(all.first())
    else {
        return html! { p.quiet { "No running pod asks for berth.dev/spread." } };
    };
    let zones = cluster.balance(&chosen.group, |found| zones(found, &policy.topology));
    html! {
        div.spread {
            nav.groups aria-label="Groups" {
                @for one in &all {
                    @let id = key(&one.group);
                    // The fragment brings the focus back to this link.
                    a id={ "group-" (id) } href={ (Choice::default().link("/", &[("group", &id)])) "#group-" (id) } aria-current=[(one.group == chosen.group).then_some("true")] {
                        span.name { (one.title) }
                        span.quiet { (Counted(one.pods, "pod")) }
                        (badge(one))
                    }
                }
                (more(groups.len(), MEASURED_GROUPS, "smaller group"))
            }
            (picture(chosen, zones.unwrap_or_default()))
        }
    }
}

fn badge(group: &Summary) -> Markup {
    html! {
        span.badge.bad[group.has_drifted] {
            @if let Some(skew) = group.skew { "skew " (skew) } @else { "packed" }
            @if group.has_drifted { ", drifted" }
        }
    }
}

fn picture(group: &Summary, mut zones: Zones) -> Markup {
    let mut nodes_with = BTreeMap::<u32, usize>::new();
    for cells in zones.values_mut().flat_map(Racks::values_mut) {
        cells.sort_by(|one, other| one.node.cmp(&other.node));
        for cell in cells {
            *nodes_with.entry(cell.pods).or_default() += 1;
        }
    }
    let most = nodes_with.keys().last().map_or(1, |most| (*most).max(1));
    let is_roomy = nodes_with.values().sum::<usize>() <= ROOMY;
    let shade = |pods: u32| {
        format!("s{}", if pods == most { SHADES } else { (pods * (SHADES - 1)).div_ceil(most) })
    };
    let cells = zones.values().flat_map(Racks::values).flatten();
    let fullest = cells.filter(|cell| cell.pods == most).map(|cell| &cell.node).min();
    let sum = |cells: &[Cell]| cells.iter().map(|cell| cell.pods).sum::<u32>();
    html! {
        figure.dense[!is_roomy] {
            h3 { (group.title) " " (badge(group)) }
            @if let Some(node) = fullest {
                p.lead {
                    "The fullest node is " strong { (node) } ", with " (Counted(most, "pod")) " of this group"
                    @if let Some(others @ 1..) = nodes_with.get(&most).map(|nodes| nodes - 1) {
                        ", like " (Counted(others, "other node"))
                    }
                    "."
                }
            }
            div.zones {
                @for (zone, racks) in &zones {
                    div.zone {
                        h4 { (zone.as_deref().unwrap_or("no zone")) span.quiet { (Counted(racks.values().map(|cells| sum(cells)).sum::<u32>(), "pod")) } }
                        div.racks {
                            @for (rack, cells) in racks {
                                @let name = rack.as_deref().unwrap_or("no rack");
                                div.rack {
                                    span.quiet title=(name) { (name) }
                                    div.cells role="img" aria-label={ (name) ": " (Counted(sum(cells), "pod")) " on " (Counted(cells.len(), "node")) } {
                                        @for cell in cells {
                                            i.(shade(cell.pods)).full[!cell.has_room] title={ (cell.node) ": " (cell.pods) } { @if is_roomy { (cell.pods) } }
                                        }
                                    }
                                }
                            }
                        }
                    }
                }
            }
            figcaption.quiet {
                @for (pods, nodes) in &nodes_with { span { i.(shade(*pods)) {} (Counted(nodes, "node")) " with " (pods) } }
                span { i.s0.full {} "no room for another" }
            }
        }
    }
}
