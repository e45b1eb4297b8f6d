//! What a period lacks in its lead time, and how much of that evictions would mend.

/// How many of a hold's containers have no room on nodes, and how many have none in their queue.
#[derive(Clone, Copy, PartialEq)]
pub struct Lack {
    pub nodes: u32,
    pub quota: u32,
}

/// What evictions would do for a period. It is worked out again only when its lack or its basis changes.
#[derive(Clone, Copy)]
pub struct Forecast {
    pub lack: Lack,
    pub basis: Basis,
    /// How many containers would lack room or quota even then.
    pub left: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Basis {
    pub budgets_generation: u64,
    pub warned_pods: usize,
    pub unschedulable_pods: usize,
    pub pods_to_nominate: usize,
}

impl Forecast {
    pub fn holds_for(&self, lack: Lack, basis: Basis) -> bool {
        let has_shrunk = lack.nodes <= self.lack.nodes && lack.quota <= self.lack.quota;
        self.basis == basis && (self.lack == lack || self.left == 0 && has_shrunk)
    }
}
