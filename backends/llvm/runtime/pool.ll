; A thread pool for processes that have no OpenMP runtime, with the signature of GOMP_parallel.
;
; The caller runs the task too, and workers join in while it is open. A worker counts itself as active before
; it looks whether the task is open, and the caller closes the task before it waits for the count to reach
; zero, so no worker can enter a finished task. A second caller finds the pool busy and works alone.

@mutex = internal global [128 x i8] zeroinitializer, align 64
@wakeup = internal global [128 x i8] zeroinitializer, align 64
@generation = internal global i64 0, align 64
@task = internal global ptr null
@data = internal global ptr null
@open = internal global i64 0
@active = internal global i64 0, align 64
@busy = internal global i64 0, align 64
@workers = internal global i32 0

define void @toroid_pool_init() {
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @wakeup, ptr null)
  store i32 0, ptr @workers
  store i64 0, ptr @open
  store i64 0, ptr @active
  store i64 0, ptr @busy
  ret void
}

define void @toroid_parallel_for(ptr %task, ptr %data, i32 %threads, i32 %flags) {
entry:
  %handle = alloca ptr
  %taken = atomicrmw xchg ptr @busy, i64 1 seq_cst
  %is.taken = icmp ne i64 %taken, 0
  br i1 %is.taken, label %alone, label %count
alone:
  call void %task(ptr %data)
  ret void
count:
  %workers = load i32, ptr @workers
  %with.one.more = add i32 %workers, 1
  %too.few = icmp slt i32 %with.one.more, %threads
  br i1 %too.few, label %spawn, label %publish
spawn:
  store i32 %with.one.more, ptr @workers
  call i32 @pthread_create(ptr %handle, ptr null, ptr @worker, ptr null)
  br label %count
publish:
  store ptr %task, ptr @task
  store ptr %data, ptr @data
  store atomic i64 1, ptr @open seq_cst, align 8
  call i32 @pthread_mutex_lock(ptr @mutex)
  atomicrmw add ptr @generation, i64 1 seq_cst
  call i32 @pthread_cond_broadcast(ptr @wakeup)
  call i32 @pthread_mutex_unlock(ptr @mutex)
  call void %task(ptr %data)
  store atomic i64 0, ptr @open seq_cst, align 8
  br label %wait
wait:
  %active = load atomic i64, ptr @active seq_cst, align 8
  %finished = icmp eq i64 %active, 0
  br i1 %finished, label %done, label %yield
yield:
  call i32 @sched_yield()
  br label %wait
done:
  store atomic i64 0, ptr @busy seq_cst, align 8
  ret void
}

define internal ptr @worker(ptr %unused) {
entry:
  br label %idle
idle:
  %seen = phi i64 [ 0, %entry ], [ %latest, %leave ]
  br label %spin
spin:                                                    ; launches come in bursts, so don't sleep at once
  %spins = phi i64 [ 0, %idle ], [ %spins.next, %unchanged ]
  %current = load atomic i64, ptr @generation acquire, align 8
  %changed = icmp ne i64 %current, %seen
  br i1 %changed, label %join, label %unchanged
unchanged:
  %spins.next = add i64 %spins, 1
  %patient = icmp ult i64 %spins, 400000
  br i1 %patient, label %spin, label %lock
lock:
  call i32 @pthread_mutex_lock(ptr @mutex)
  br label %check
check:
  %checked = load atomic i64, ptr @generation acquire, align 8
  %still = icmp eq i64 %checked, %seen
  br i1 %still, label %sleep, label %unlock
sleep:
  call i32 @pthread_cond_wait(ptr @wakeup, ptr @mutex)
  br label %check
unlock:
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %join
join:
  %latest = phi i64 [ %current, %spin ], [ %checked, %unlock ]
  atomicrmw add ptr @active, i64 1 seq_cst
  %open = load atomic i64, ptr @open seq_cst, align 8
  %is.open = icmp ne i64 %open, 0
  br i1 %is.open, label %help, label %leave
help:
  %task = load ptr, ptr @task
  %data = load ptr, ptr @data
  call void %task(ptr %data)
  br label %leave
leave:
  atomicrmw sub ptr @active, i64 1 seq_cst
  br label %idle
}

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()
