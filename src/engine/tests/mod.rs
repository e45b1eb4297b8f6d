mod booked;
mod gangs;
mod lines;
mod orders;
mod placing;
mod preemption;
mod preemption_oracle;
mod queueing;
mod reads;
mod reclaimed_pods;
mod reclaiming;
mod relabelling;
mod reporting;
mod room;
mod started_gangs;
mod tenants;
mod victims;
mod wait_records;
mod workloads;

impl super::Engine {
    pub fn next_review_of_orders(&self) -> Option<jiff::Timestamp> {
        self.orders.next_review()
    }

    /// The parts of the engine that are not empty, where no pod is left.
    pub fn leftovers(&self) -> Vec<&'static str> {
        let parts = [
            ("pods", self.pods.is_empty()),
            ("parked", self.parked.classes() == 0),
            ("active", !self.queue.has_active(|_| true)),
            ("contenders", self.contenders.is_empty() && self.pending.is_empty()),
            ("late holds", self.late_holds.is_empty()),
            ("orders", self.orders.is_empty()),
            ("preemptions", self.preemptions.is_idle()),
            ("recorded quota", self.quota.recorded.is_empty()),
            ("workloads", self.workloads.is_empty()),
            ("reservations", self.reservations.is_idle()),
        ];
        parts.into_iter().filter(|(_, is_empty)| !is_empty).map(|(name, _)| name).collect()
    }
}
