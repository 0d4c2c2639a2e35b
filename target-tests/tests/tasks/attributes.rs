//! `#[weaver::test]` on an `async fn`. Each body fails only under a choice that Weaver makes.

async fn the_spawned_task_runs_first() {
    let task = tokio::spawn(async {});
    tokio::task::yield_now().await;
    assert!(task.is_finished(), "it was held back");
}

#[weaver::test(executions = 100)]
#[tokio::test]
#[should_panic(expected = "it was held back")]
async fn before_tokios_attribute() {
    the_spawned_task_runs_first().await;
}

#[tokio::test(start_paused = true)]
#[weaver::test(executions = 100)]
#[should_panic(expected = "it was held back")]
async fn after_tokios_attribute() {
    the_spawned_task_runs_first().await;
}

#[weaver::test(executions = 100, without = "task-order")]
#[tokio::test]
async fn with_the_executors_own_order() {
    the_spawned_task_runs_first().await;
}

#[weaver::test(executions = 100)]
#[should_panic(expected = "second")]
async fn with_no_runtime() -> Result<(), &'static str> {
    crate::pause().await;
    tokio::select! {
        () = async {} => Ok(()),
        () = async {} => Err("second"),
    }
}
