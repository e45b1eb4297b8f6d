//! Keeping connections from using up the process's open files.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// What the soft limit is raised to if there is no hard one.
const PLENTY: u64 = 1 << 20;

/// Raises the soft limit, and returns how many connections each listener can then keep open.
pub fn connections_for_each(listeners: usize) -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(error) =
        setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(PLENTY)), maximum })
    {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let files = getrlimit(Resource::Nofile).current.unwrap_or(PLENTY);
    // Listeners get three quarters of the files. The rest are for the API server and the policy.
    usize::try_from(files / 4 * 3).unwrap_or(usize::MAX) / listeners.max(1)
}
