//! A queue's name from the root, in lower case: `root.teams.web`.

use super::QueuePath;

impl QueuePath {
    pub const ROOT: &str = "root";
    /// For applications found running that no rule places.
    pub const RECOVERY: &str = "root.@recovery@";

    /// Depth is limited since a user can choose the path, and each level costs work under the
    /// engine's lock.
    pub const MAX_DEPTH: usize = 32;

    pub fn is_valid_name(name: &str) -> bool {
        (1..=64).contains(&name.len())
            && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_:#/@-".contains(&b))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let valid = text.split('.').next() == Some(Self::ROOT)
            && text.split('.').all(Self::is_valid_name)
            && text.split('.').count() <= Self::MAX_DEPTH;
        valid.then(|| text.as_str().into())
    }

    pub fn child(&self, name: &str) -> Self {
        format!("{self}.{}", name.to_ascii_lowercase()).as_str().into()
    }

    /// From the root down to this queue.
    pub fn lineage(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.match_indices('.').map(|(at, _)| &self[..at]).chain([&**self])
    }

    /// Whether this is that queue or one below it.
    pub fn is_within(&self, queue: &str) -> bool {
        self.lineage().any(|above| above == queue)
    }

    /// Whether a pod that asked for `request`, a path or a bare name, got it in this queue.
    pub fn answers_to(&self, request: &str) -> bool {
        let leaf = self.rsplit('.').next().unwrap_or_default();
        self.eq_ignore_ascii_case(request)
            || leaf.eq_ignore_ascii_case(&request.replace('.', "_dot_"))
    }

    pub fn is_recovery(&self) -> bool {
        self.lineage().nth(1) == Some(Self::RECOVERY)
    }
}
