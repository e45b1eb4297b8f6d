//! What we keep of an Agones GameServer. Its pod shows neither the Fleet nor the strategy.

use smol_str::SmolStr;

use super::Uid;
use super::object::GameServerObject;
use super::options::Strategy;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GameServer {
    pub uid: Uid,
    pub fleet: Option<SmolStr>,
    pub strategy: Strategy,
}

impl From<GameServerObject> for GameServer {
    fn from(GameServerObject { mut metadata, spec }: GameServerObject) -> Self {
        Self {
            uid: metadata.uid,
            fleet: metadata.labels.remove("agones.dev/fleet").filter(|fleet| !fleet.is_empty()),
            strategy: Strategy::of_agones(&spec.scheduling),
        }
    }
}

impl Strategy {
    /// Reads `spec.scheduling` of a GameServer or a Fleet. Packed is Agones' default.
    pub fn of_agones(scheduling: &str) -> Self {
        if scheduling == "Distributed" { Self::Distributed } else { Self::Packed }
    }
}
