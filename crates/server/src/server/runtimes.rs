//! The threads that serve sockets.
//!
//! A connection that syncs the journal itself blocks its thread for as long as the disk takes. So HTTP has threads of
//! its own, and answers health checks while the disk hangs.

use std::io;
use std::num::NonZero;
use std::sync::OnceLock;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};

use crate::listener::Service;
use crate::memory;

const MAX_HTTP_THREADS: usize = 4;
const WAKE_EVERY: Duration = Duration::from_secs(1);
const RELEASE_MEMORY_EVERY: Duration = Duration::from_secs(2);
/// Long enough for another thread to wake and take the next task.
const HOLD_THREAD_FOR: Duration = Duration::from_micros(100);

pub(super) struct Runtimes {
    amqp: Runtime,
    http: Runtime,
    /// Raft and the peers' connections, on one thread that never takes the broker's lock.
    cluster: OnceLock<Runtime>,
}

impl Runtimes {
    /// Without a number, AMQP gets a thread for each core.
    pub(super) fn start(amqp_threads: Option<NonZero<usize>>) -> io::Result<Self> {
        let mut builder = Builder::new_multi_thread();
        if let Some(threads) = amqp_threads {
            builder.worker_threads(threads.get());
        }
        let amqp = builder.enable_all().thread_name("network").build()?;
        let http_threads = amqp.metrics().num_workers().min(MAX_HTTP_THREADS);
        let http = Builder::new_multi_thread().worker_threads(http_threads).enable_all().thread_name("http").build()?;
        http.spawn(keep_polling(amqp.handle().clone()));
        http.spawn(release_memory([amqp.handle().clone(), http.handle().clone()]));
        Ok(Self { amqp, http, cluster: OnceLock::new() })
    }

    /// The one that serves this.
    pub(super) fn of(&self, service: Service) -> &Handle {
        match service {
            Service::Amqp => self.amqp.handle(),
            Service::Http | Service::Metrics => self.http.handle(),
        }
    }

    /// Only a member starts this one.
    pub(super) fn cluster(&self) -> io::Result<&Handle> {
        if let Some(runtime) = self.cluster.get() {
            return Ok(runtime.handle());
        }
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().thread_name("cluster").build()?;
        Ok(self.cluster.get_or_init(|| runtime).handle())
    }

    /// Ends every task, and waits for no thread.
    pub(super) fn shut_down(self) {
        self.amqp.shutdown_background();
        self.http.shutdown_background();
        if let Some(cluster) = self.cluster.into_inner() {
            cluster.shutdown_background();
        }
    }
}

/// One thread of a runtime polls the sockets while the idle ones sleep. If that one blocks in a sync, no other takes
/// over until a task wakes it.
async fn keep_polling(runtime: Handle) {
    loop {
        tokio::time::sleep(WAKE_EVERY).await;
        runtime.spawn(async {});
    }
}

/// Only a thread itself can give up its pages. No task can be sent to a given thread, so each round has one for every
/// thread, and those that it misses come in a later round.
async fn release_memory(runtimes: [Handle; 2]) {
    loop {
        tokio::time::sleep(RELEASE_MEMORY_EVERY).await;
        for runtime in runtimes.iter().filter(|_| memory::is_worth_releasing()) {
            for _ in 0..runtime.metrics().num_workers() {
                runtime.spawn(async {
                    memory::release_own();
                    std::thread::sleep(HOLD_THREAD_FOR);
                });
            }
        }
    }
}
