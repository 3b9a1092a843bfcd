; The native function that Python calls to run any kernel:
;
;     run(body, settle, threads, chunks, tasks, *args) -> 0, or (failed check, its entry)
;
; `body` and `settle` are the kernel's functions; see loops.py. With 0 threads the call is one chunk and keeps the GIL.
; A job is the arguments as 64-bit words, after three more: the next chunk, whether any failed, and the reports.

declare i64 @PyLong_AsUnsignedLongLongMask(ptr)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @Py_BuildValue(ptr, ...)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare void @GOMP_parallel(ptr, ptr, i32, i32)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

%job = type { i64, i64, ptr, ptr, ptr, i64, i64, i64, [0 x i64] }
%report = type [4 x i64]
@pair = private constant [5 x i8] c"(LL)\00"

define internal void @work(ptr %job) nounwind noinline {
entry:
  %failed.at = getelementptr %job, ptr %job, i32 0, i32 1
  %reports.at = getelementptr %job, ptr %job, i32 0, i32 2
  %body.at = getelementptr %job, ptr %job, i32 0, i32 3
  %chunks.at = getelementptr %job, ptr %job, i32 0, i32 6
  %tasks.at = getelementptr %job, ptr %job, i32 0, i32 7
  %args = getelementptr %job, ptr %job, i32 0, i32 8
  %reports = load ptr, ptr %reports.at
  %body = load ptr, ptr %body.at
  %chunks = load i64, ptr %chunks.at
  %tasks = load i64, ptr %tasks.at
  %rounded = add i64 %tasks, -1
  %short = udiv i64 %rounded, %chunks
  %length = add i64 %short, 1
  br label %take
take:
  %chunk = atomicrmw add ptr %job, i64 1 monotonic
  %first = mul i64 %chunk, %length
  %more = icmp slt i64 %first, %tasks
  br i1 %more, label %run, label %done
run:
  %end = add i64 %first, %length
  %within = icmp slt i64 %end, %tasks
  %stop = select i1 %within, i64 %end, i64 %tasks
  %report = getelementptr %report, ptr %reports, i64 %chunk
  %status = call i64 %body(ptr %args, i64 %first, i64 %stop, ptr %report)
  %fine = icmp eq i64 %status, 0
  br i1 %fine, label %take, label %fail
fail:
  store atomic i64 1, ptr %failed.at monotonic, align 8
  br label %done
done:
  ret void
}

define ptr @run(ptr %self, ptr %argv, i64 %argc) nounwind {
entry:
  %words = add i64 %argc, 3
  %job = alloca i64, i64 %words
  %failed.at = getelementptr %job, ptr %job, i32 0, i32 1
  %reports.at = getelementptr %job, ptr %job, i32 0, i32 2
  %body.at = getelementptr %job, ptr %job, i32 0, i32 3
  %settle.at = getelementptr %job, ptr %job, i32 0, i32 4
  %threads.at = getelementptr %job, ptr %job, i32 0, i32 5
  %chunks.at = getelementptr %job, ptr %job, i32 0, i32 6
  %tasks.at = getelementptr %job, ptr %job, i32 0, i32 7
  %args = getelementptr %job, ptr %job, i32 0, i32 8
  br label %unbox
unbox:
  %i = phi i64 [0, %entry], [%i.next, %unbox]
  %object.at = getelementptr ptr, ptr %argv, i64 %i
  %object = load ptr, ptr %object.at
  %word = call i64 @PyLong_AsUnsignedLongLongMask(ptr %object)
  %word.at = getelementptr i64, ptr %body.at, i64 %i
  store i64 %word, ptr %word.at
  %i.next = add i64 %i, 1
  %unboxed = icmp eq i64 %i.next, %argc
  br i1 %unboxed, label %start, label %unbox
start:
  %body = load ptr, ptr %body.at
  %settle = load ptr, ptr %settle.at
  %threads = load i64, ptr %threads.at
  %chunks = load i64, ptr %chunks.at
  %tasks = load i64, ptr %tasks.at
  %reports = alloca %report, i64 %chunks
  %bytes = mul i64 %chunks, 32
  call void @llvm.memset.p0.i64(ptr %reports, i8 0, i64 %bytes, i1 false)
  %small = icmp eq i64 %threads, 0
  br i1 %small, label %whole, label %release
release:
  store i64 0, ptr %job
  store i64 0, ptr %failed.at
  store ptr %reports, ptr %reports.at
  %state = call ptr @PyEval_SaveThread()
  %alone = icmp eq i64 %threads, 1
  br i1 %alone, label %serial, label %parallel
serial:
  call void @work(ptr %job)
  br label %joined
parallel:
  %team = trunc i64 %threads to i32
  call void @GOMP_parallel(ptr @work, ptr %job, i32 %team, i32 0)
  br label %joined
joined:
  call void @PyEval_RestoreThread(ptr %state)
  %failed = load i64, ptr %failed.at
  %fine = icmp eq i64 %failed, 0
  br i1 %fine, label %finish, label %whole
whole:
  ; After a failure this finds the first bad entry, whichever thread met one.
  %status = call i64 %body(ptr %args, i64 0, i64 %tasks, ptr %reports)
  %passed = icmp eq i64 %status, 0
  br i1 %passed, label %finish, label %failure
failure:
  %check = add i64 %status, -1
  %bad = load i64, ptr %reports
  %pair = call ptr (ptr, ...) @Py_BuildValue(ptr @pair, i64 %check, i64 %bad)
  ret ptr %pair
finish:
  %plain = icmp eq ptr %settle, null
  br i1 %plain, label %success, label %carry
carry:
  %chunk = phi i64 [0, %finish], [%chunk.next, %carry]
  %report = getelementptr %report, ptr %reports, i64 %chunk
  call void %settle(ptr %report)
  %chunk.next = add i64 %chunk, 1
  %settled = icmp eq i64 %chunk.next, %chunks
  br i1 %settled, label %success, label %carry
success:
  %zero = call ptr @PyLong_FromLongLong(i64 0)
  ret ptr %zero
}
