//! Turning a vhost's trace and firehose on and off, storing the trace, and searching it.

use weirmq_wire::TableBuf;

use super::Hub;
use crate::agenda::Task;
use crate::error::{CommandError, Error, refuse};
use crate::ids::{QueueId, VhostId};
use crate::queue::{Declaration, QueueSpec, QueueType, STREAM};
use crate::storage::record::Change;
use crate::trace::{self, STREAM_NAMES, Sealed, TraceQuery, TraceSearch, TraceSettings, TraceSpec};
use crate::wait::{Traffic, Wait, Waiter};

impl Hub {
    /// Turns a vhost's trace on, or changes what it keeps. `None` turns it off, and deletes its events.
    #[doc(hidden)]
    pub fn set_trace(&mut self, vhost: VhostId, settings: Option<TraceSettings>) -> Result<(), Error> {
        settings.as_ref().map_or(Ok(()), TraceSettings::check)?;
        match (self.vhost(vhost)?.trace().map(|trace| trace.spec.clone()), settings) {
            (Some(old), Some(settings)) => self.change(Change::Trace(vhost, Some(TraceSpec { settings, ..old }))),
            (Some(old), None) => {
                self.change(Change::Trace(vhost, None));
                for stream in old.streams {
                    self.change(Change::Queue(stream, None));
                }
            }
            (None, Some(settings)) => {
                let streams = STREAM_NAMES.map(|name| self.add_hidden_stream(vhost, name));
                self.change(Change::Trace(vhost, Some(TraceSpec { settings, since: self.now().wall, streams })));
                self.begin_trace(vhost);
            }
            (None, None) => {}
        }
        Ok(())
    }

    fn add_hidden_stream(&mut self, vhost: VhostId, name: &str) -> QueueId {
        let (id, arguments) = (QueueId(self.new_id()), TableBuf::new().with("x-queue-type", STREAM));
        let declaration =
            Declaration { name, durable: true, arguments: arguments.as_table(), ..Declaration::default() };
        self.change(Change::Queue(id, Some(QueueSpec::new(vhost, declaration, QueueType::Quorum))));
        id
    }

    /// What the events of a vhost's trace take, with their summaries.
    #[doc(hidden)]
    pub fn trace_bytes(&self, vhost: VhostId) -> u64 {
        let trace = self.vhost(vhost).ok().and_then(|vhost| vhost.trace());
        let streams = trace.into_iter().flat_map(|trace| trace.spec.streams).filter_map(|id| self.queue(id));
        streams.map(|stream| stream.depth().waiting_bytes).sum()
    }

    /// Starts or stops copying a vhost's publishes and deliveries to `amq.rabbitmq.trace`.
    #[doc(hidden)]
    pub fn set_firehose(&mut self, vhost: VhostId, is_on: bool) -> Result<(), Error> {
        if self.vhost(vhost)?.has_firehose() != is_on {
            self.change(Change::Firehose(vhost, is_on));
        }
        Ok(())
    }

    /// Begins a search that covers every event until now. A vhost without a trace is a 404.
    #[doc(hidden)]
    pub fn try_search_trace(&mut self, vhost: VhostId, query: TraceQuery<'_>) -> Result<TraceSearch, CommandError> {
        trace::seal(vhost, false, &mut self.context);
        self.context.agenda.soon(Task::StoreTrace(vhost));
        self.try_store_trace(vhost)?;
        let vhost = self.vhost(vhost)?;
        let Some(trace) = vhost.trace() else { refuse!(NotFound, "the trace of vhost '{}' is off", vhost.spec().name) };
        Ok(TraceSearch::new(trace, query, self))
    }

    /// Appends the sealed blocks to their streams, as far as there is room.
    pub(crate) fn store_trace(&mut self, vhost: VhostId) {
        if let Err(wait) = self.try_store_trace(vhost) {
            self.context.wait(Waiter::Task(Task::StoreTrace(vhost)), wait);
        }
    }

    fn try_store_trace(&mut self, vhost: VhostId) -> Result<(), Wait> {
        while self.context.tracer.has_sealed(vhost) {
            self.context.require_slice()?;
            self.context.require_room(Traffic::Move)?;
            self.store_block(vhost);
        }
        Ok(())
    }

    /// A vhost's trace is turned on, or goes on after a start. Its first block is stored at once, so that a crash
    /// before the second shows as a gap.
    pub(crate) fn begin_trace(&mut self, vhost: VhostId) {
        self.context.tracer.begin(vhost, self.context.now.wall);
        trace::seal(vhost, false, &mut self.context);
        self.store_block(vhost);
    }

    /// The broker stops, so every event is stored now.
    pub(crate) fn end_traces(&mut self) {
        for vhost in self.context.tracer.vhosts() {
            trace::seal(vhost, true, &mut self.context);
            while self.store_block(vhost).is_some() {}
        }
    }

    /// Both streams get one message in the same batch, so a block and its summary have the same offset.
    fn store_block(&mut self, vhost: VhostId) -> Option<()> {
        let Sealed { events, summary } = self.context.tracer.pop_sealed(vhost)?;
        let streams = self.vhost(vhost).ok()?.trace()?.spec.streams;
        for (stream, message) in streams.into_iter().zip([events, summary]) {
            self.queues.enqueue(&message, &[stream], &[], false, &mut self.context);
        }
        Some(())
    }
}
