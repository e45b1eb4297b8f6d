//! A ledger filled from a file instead of from watches.

use jiff::Timestamp;

use super::resource::Listed;
use crate::ledger::Ledger;
use crate::model::object::{GameServerObject, NamespaceObject, NodeObject, PodObject};
use crate::wire::objects::{BadFile, Object};

/// Objects of other kinds are passed over, so the output of `kubectl get all,nodes` loads too.
pub fn load_snapshot(mut objects: Vec<Object<'_>>, now: Timestamp) -> Result<Ledger, BadFile> {
    fn load<T: Listed>(
        object: &Object<'_>,
        ledger: &mut Ledger,
        now: Timestamp,
    ) -> Result<(), BadFile> {
        object.read::<T>().map(|object| T::apply(object.into(), ledger, now))
    }

    // Pods are grouped by their GameServers, so they go last.
    objects.sort_by_key(|object| object.kind == "Pod");
    let mut ledger = Ledger::default();
    for object in objects {
        match object.kind.as_str() {
            "Node" => load::<NodeObject>(&object, &mut ledger, now)?,
            "Pod" => load::<PodObject>(&object, &mut ledger, now)?,
            "Namespace" => load::<NamespaceObject>(&object, &mut ledger, now)?,
            "GameServer" => load::<GameServerObject>(&object, &mut ledger, now)?,
            _ => {}
        }
    }
    Ok(ledger)
}
