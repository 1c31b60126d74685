//! What goes wrong: the disk, the clock, memory, sockets and the process.

use std::mem;

use super::History;
use crate::plan::one_in;
use crate::promise::Checked;
use crate::site::Disturbance;
use crate::tally::Counter;

impl History<'_> {
    pub(super) fn disturb(&mut self) -> Checked {
        match self.machine.disturb(&mut self.random)? {
            Disturbance::Done => {}
            Disturbance::Lasting => self.is_troubled = true,
            Disturbance::Restart => return self.restart(),
            Disturbance::StepClock => self.step_clock(),
            Disturbance::Wait(time) => return self.run_for(time),
            Disturbance::Compare => return self.compare_members(),
        }
        Ok(())
    }

    /// The model dates a command by when it was sent, so the clock steps only while none waits.
    fn step_clock(&mut self) {
        let is_publishing = self.publishers.iter().any(|publisher| self.machine.has_commands(publisher.client.id));
        if !is_publishing && self.has_acted_on_settlements() {
            let step_ms = self.random.i64(-1500..1500);
            self.machine.hardware.offset_ms += step_ms;
            self.model.observed.has_clock_stepped = true;
            self.model.stepped_back_ms += step_ms.min(0).unsigned_abs();
        }
    }

    pub(super) fn disturb_socket(&mut self) {
        let (index, choice) = (self.random.usize(..8), self.random.u8(..8));
        let Some(client) = self.clients().nth(index) else { return };
        match choice {
            0 => client.set_fast(false),
            1 | 2 => client.set_fast(true),
            _ => client.finish_write(),
        }
    }

    /// Slows a publisher's input down, or lets more of it arrive, which may end in the middle of a frame.
    pub(super) fn let_input_through(&mut self) {
        for publisher in &mut self.publishers {
            if self.model.plan.is_tight && one_in(&mut self.random, 8) {
                publisher.client.slow_down_input();
            }
            publisher.client.let_through(self.random.usize(..12_000));
        }
    }

    /// Ends the process, by force unless the engine has ended, and has another serve.
    pub(super) fn restart(&mut self) -> Checked {
        let counter = self.machine.end()?;
        for id in self.clients().map(|client| client.id).collect::<Vec<_>>() {
            self.machine.reveal_output(id);
        }
        self.hear()?;
        self.tally.add(counter, 1);
        self.count_activity();
        let consumers = self.consumers.drain(..);
        let mut left_behind: Vec<_> = consumers.map(|consumer| consumer.into_asking_client(&self.model.plan)).collect();
        left_behind.extend(self.readers.drain(..).map(|reader| reader.client));
        self.repeater.client = None;
        for publisher in mem::take(&mut self.publishers) {
            self.unanswered.extend(publisher.unanswered());
        }
        let wall_ms = self.machine.wall_ms();
        let is_direct = self.machine.replace(left_behind, &mut self.random)?;
        // A new leader may be behind what the last one has seen of the time and not committed.
        self.model.stepped_back_ms += wall_ms.saturating_sub(self.machine.wall_ms());
        self.model.observed.has_clock_stepped |= wall_ms > self.machine.wall_ms();
        self.model.restart(counter == Counter::CleanStops && is_direct);
        self.read_key_controls();
        self.read_controls()
    }
}
