//! Ways to keep the current workflow with work that goes elsewhere.

use std::io;
use std::pin::Pin;
use std::process::{Child, Command};
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use tokio::task::JoinHandle;

use crate::{Workflow, link_state, thread};

impl Workflow {
    /// The workflow that this thread is serving.
    pub fn current() -> Self {
        thread::with_current(Self::clone)
    }

    /// Does `work` for this workflow, on this thread. Scopes nest, and a panic ends them.
    ///
    /// For async work, see [`Within`].
    #[inline]
    pub fn scope<T>(&self, work: impl FnOnce() -> T) -> T {
        thread::serve(&mut self.clone(), work)
    }
}

/// Puts a future into a workflow.
///
/// ```
/// use tenantry_meter::{Within, Workflow};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let request = async {
///     let task = tenantry_meter::spawn(async { Workflow::current() });
///     task.await
/// };
/// let seen = request.within(Workflow::new("etl")?).await?;
/// assert_eq!(seen.name(), Some("etl"));
/// # Ok(()) }
/// ```
pub trait Within: Future + Sized {
    /// Makes `workflow` the current one whenever this is polled, and while it is dropped.
    fn within(self, workflow: Workflow) -> Scoped<Self> {
        Scoped { future: Some(self), workflow }
    }
}

impl<F: Future> Within for F {}

pin_project! {
    /// A future in a workflow. See [`Within`].
    #[must_use = "a future does nothing until it is awaited"]
    pub struct Scoped<F> {
        #[pin]
        future: Option<F>,
        workflow: Workflow,
    }

    impl<F> PinnedDrop for Scoped<F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if this.future.is_some() {
                thread::serve(this.workflow, || this.future.set(None));
            }
        }
    }
}

impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<F::Output> {
        let mut this = self.project();
        thread::serve(this.workflow, || {
            let future = this.future.as_mut().as_pin_mut().expect("polled after it was ready");
            let outcome = future.poll(context);
            if outcome.is_ready() {
                this.future.set(None);
            }
            outcome
        })
    }
}

/// As `tokio::spawn`, in the current workflow.
pub fn spawn<F: Future<Output: Send> + Send + 'static>(task: F) -> JoinHandle<F::Output> {
    tokio::spawn(task.within(Workflow::current()))
}

/// As `tokio::task::spawn_blocking`, in the current workflow.
pub fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    tokio::task::spawn_blocking(bind(work))
}

/// Ties `work` to the current workflow, for any thread or pool to run.
///
/// ```
/// # use tenantry_meter::{Workflow, bind};
/// let thread = Workflow::new("etl")?.scope(|| std::thread::spawn(bind(Workflow::current)));
/// assert_eq!(thread.join().unwrap().name(), Some("etl"));
/// # Ok::<(), tenantry_meter::NameError>(())
/// ```
pub fn bind<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let mut workflow = Workflow::current();
    move || thread::serve(&mut workflow, work)
}

/// A value with the workflow that sent it, for any kind of channel.
///
/// ```
/// # use tenantry_meter::{Carried, Workflow};
/// let (sender, receiver) = std::sync::mpsc::sync_channel(16);
/// Workflow::new("etl")?.scope(|| sender.send(Carried::new("a job")))?;
/// receiver.recv()?.open(|_job| assert_eq!(Workflow::current().name(), Some("etl")));
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Carried<T> {
    /// Whom it is for.
    pub workflow: Workflow,
    /// What was sent.
    pub value: T,
}

impl<T> Carried<T> {
    /// Packs `value` with the current workflow.
    pub fn new(value: T) -> Self {
        Self { workflow: Workflow::current(), value }
    }

    /// Handles the value in its workflow.
    pub fn open<R>(mut self, handle: impl FnOnce(T) -> R) -> R {
        thread::serve(&mut self.workflow, || handle(self.value))
    }

    /// As [`Self::open`], for async work.
    pub fn open_async<F: Future>(mut self, handle: impl FnOnce(T) -> F) -> Scoped<F> {
        thread::serve(&mut self.workflow, || handle(self.value)).within(self.workflow)
    }
}

/// Starts a process in the current workflow. See [`adopt`].
pub fn spawn_process(command: &mut Command) -> io::Result<Child> {
    command.spawn().inspect(|child| adopt(child.id()))
}

/// Asks the agent to move a child of this process, and all that it has started, into a cgroup of
/// the current workflow. Nothing waits for that, so the child's first milliseconds are charged to
/// this process. A child that is started for a batch stays where it is.
pub fn adopt(child: u32) {
    if let Some(workflow) = Workflow::current().name() {
        link_state::report_child(child, workflow);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_keeps_its_workflow_across_waits_and_leaves_none_behind_when_cancelled() {
        struct Witness(std::sync::mpsc::Sender<Workflow>);
        impl Drop for Witness {
            fn drop(&mut self) {
                self.0.send(Workflow::current()).unwrap();
            }
        }
        let (sender, seen) = std::sync::mpsc::channel();
        let task = Workflow::new("etl").unwrap().scope(|| {
            spawn(async {
                let _witness = Witness(sender);
                std::future::pending::<()>().await;
            })
        });
        tokio::task::yield_now().await;
        assert!(Workflow::current().is_own());
        task.abort();
        assert!(task.await.unwrap_err().is_cancelled());
        assert_eq!(seen.recv().unwrap().name(), Some("etl"));
        assert!(Workflow::current().is_own());
    }
}
