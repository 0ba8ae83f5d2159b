; Run a kernel's programs, on several threads if it is worth that.
;
; The programs are cut into equal shares, each with scratch of its own. Threads claim shares until none is
; left, so the result is right however many threads parallel_for really starts. parallel_for has the
; signature of OpenMP's GOMP_parallel.

%Frame = type { ptr, i64, ptr, i64 }                     ; parallel_for, threads, scratch, scratch bytes
%Job = type { ptr, ptr, ptr, i64, i64, i64, i64 }        ; frame, kernel, arguments, programs, shares, next, status

define internal i64 @launch(ptr %frame, ptr %kernel, ptr %arguments, i64 %programs, i64 %worth) nounwind noinline {
entry:
  %job = alloca %Job, align 64
  %header = load %Frame, ptr %frame
  %threads = extractvalue %Frame %header, 1
  %useful = call i64 @llvm.smin.i64(i64 %programs, i64 %worth)
  %shares = call i64 @llvm.smin.i64(i64 %useful, i64 %threads)
  %several = icmp sgt i64 %shares, 1
  br i1 %several, label %parallel, label %serial
serial:
  %scratch = extractvalue %Frame %header, 2
  %alone = call i64 %kernel(ptr %arguments, i64 0, i64 %programs, ptr %scratch)
  ret i64 %alone
parallel:
  %job0 = insertvalue %Job zeroinitializer, ptr %frame, 0
  %job1 = insertvalue %Job %job0, ptr %kernel, 1
  %job2 = insertvalue %Job %job1, ptr %arguments, 2
  %job3 = insertvalue %Job %job2, i64 %programs, 3
  %job4 = insertvalue %Job %job3, i64 %shares, 4
  store %Job %job4, ptr %job
  %parallel_for = extractvalue %Frame %header, 0
  ; Always the whole team: OpenMP destroys and recreates threads when its size changes.
  %team = trunc i64 %threads to i32
  call void %parallel_for(ptr @work, ptr %job, i32 %team, i32 0)
  %status.at = getelementptr %Job, ptr %job, i64 0, i32 6
  %status = load i64, ptr %status.at
  ret i64 %status
}

define internal void @work(ptr %job) nounwind {
entry:
  %fields = load { ptr, ptr, ptr, i64, i64 }, ptr %job
  %frame = extractvalue { ptr, ptr, ptr, i64, i64 } %fields, 0
  %kernel = extractvalue { ptr, ptr, ptr, i64, i64 } %fields, 1
  %arguments = extractvalue { ptr, ptr, ptr, i64, i64 } %fields, 2
  %programs = extractvalue { ptr, ptr, ptr, i64, i64 } %fields, 3
  %shares = extractvalue { ptr, ptr, ptr, i64, i64 } %fields, 4
  %next.at = getelementptr %Job, ptr %job, i64 0, i32 5
  %status.at = getelementptr %Job, ptr %job, i64 0, i32 6
  %header = load %Frame, ptr %frame
  %scratch = extractvalue %Frame %header, 2
  %scratch.bytes = extractvalue %Frame %header, 3
  br label %claim
claim:
  %share = atomicrmw add ptr %next.at, i64 1 monotonic
  %more = icmp slt i64 %share, %shares
  br i1 %more, label %run, label %done
run:
  %before = mul i64 %programs, %share
  %after = add i64 %before, %programs
  %first = udiv i64 %before, %shares
  %last = udiv i64 %after, %shares
  %offset = mul i64 %scratch.bytes, %share
  %mine = getelementptr i8, ptr %scratch, i64 %offset
  %status = call i64 %kernel(ptr %arguments, i64 %first, i64 %last, ptr %mine)
  %worst = atomicrmw max ptr %status.at, i64 %status monotonic
  br label %claim
done:
  ret void
}

declare i64 @llvm.smin.i64(i64, i64)
