; Run a kernel's programs, on several threads if it is worth that.
;
; The programs are cut into equal shares, each with scratch of its own, and a share into parts. Threads claim shares
; until none is left, so the result is right however many threads parallel_for really starts. A thread that is done
; then takes parts of its neighbours' shares, because cores and programs are seldom equally fast. parallel_for has
; the signature of OpenMP's GOMP_parallel.

%Frame = type { ptr, i64, ptr, i64 }                     ; parallel_for, threads, scratch, scratch bytes
%Job = type { ptr, ptr, ptr, i64, i64, ptr, i64, i64 }   ; frame, kernel, arguments, programs, shares, taken, next, status
%Taken = type [8 x i64]                                  ; how many parts of a share are claimed, alone on a cache line

define internal i64 @launch(ptr %frame, ptr %clock, ptr %kernel, ptr %arguments, i64 %programs, i64 %worth) nounwind noinline {
entry:
  %interrupted = call i1 @is_interrupted(ptr %clock)
  br i1 %interrupted, label %stop, label %share
stop:
  ret i64 4                                              ; Status.INTERRUPTED
share:
  %status = call i64 @share_out(ptr %frame, ptr %kernel, ptr %arguments, i64 %programs, i64 %worth)
  ret i64 %status
}

; As memmove. A long copy is a kernel whose programs take 64 KiB each, unless its ends overlap.
define internal void @move(ptr %frame, ptr %destination, ptr %source, i64 %bytes) nounwind noinline {
entry:
  %arguments = alloca { ptr, ptr, i64 }
  %to = ptrtoint ptr %destination to i64
  %from = ptrtoint ptr %source to i64
  %ahead = sub i64 %to, %from
  %behind = sub i64 %from, %to
  %overlaps.ahead = icmp ult i64 %ahead, %bytes
  %overlaps.behind = icmp ult i64 %behind, %bytes
  %overlaps = or i1 %overlaps.ahead, %overlaps.behind
  %threads = lshr i64 %bytes, 18
  %worth = select i1 %overlaps, i64 1, i64 %threads
  %whole = lshr i64 %bytes, 16
  %programs = add i64 %whole, 1
  %fields0 = insertvalue { ptr, ptr, i64 } poison, ptr %destination, 0
  %fields1 = insertvalue { ptr, ptr, i64 } %fields0, ptr %source, 1
  %fields2 = insertvalue { ptr, ptr, i64 } %fields1, i64 %bytes, 2
  store { ptr, ptr, i64 } %fields2, ptr %arguments
  %status = call i64 @share_out(ptr %frame, ptr @move_part, ptr %arguments, i64 %programs, i64 %worth)
  ret void
}

define internal i64 @move_part(ptr %arguments, i64 %first, i64 %last, ptr %scratch) nounwind {
entry:
  %fields = load { ptr, ptr, i64 }, ptr %arguments
  %destination = extractvalue { ptr, ptr, i64 } %fields, 0
  %source = extractvalue { ptr, ptr, i64 } %fields, 1
  %bytes = extractvalue { ptr, ptr, i64 } %fields, 2
  %start = shl i64 %first, 16
  %stop = shl i64 %last, 16
  %end = call i64 @llvm.smin.i64(i64 %stop, i64 %bytes)
  %length = sub i64 %end, %start
  %to = getelementptr i8, ptr %destination, i64 %start
  %from = getelementptr i8, ptr %source, i64 %start
  call void @llvm.memmove.p0.p0.i64(ptr %to, ptr %from, i64 %length, i1 false)
  ret i64 0
}

define internal i64 @share_out(ptr %frame, ptr %kernel, ptr %arguments, i64 %programs, i64 %worth) nounwind {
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
  %taken = alloca %Taken, i64 %shares, align 64
  %taken.bytes = mul i64 %shares, 64
  call void @llvm.memset.p0.i64(ptr %taken, i8 0, i64 %taken.bytes, i1 false)
  %job5 = insertvalue %Job %job4, ptr %taken, 5
  store %Job %job5, ptr %job
  %parallel_for = extractvalue %Frame %header, 0
  ; Always the whole team: OpenMP destroys and recreates threads when its size changes.
  %team = trunc i64 %threads to i32
  call void %parallel_for(ptr @work, ptr %job, i32 %team, i32 0)
  %status.at = getelementptr %Job, ptr %job, i64 0, i32 7
  %status = load i64, ptr %status.at
  ret i64 %status
}

define internal void @work(ptr %job) nounwind {
entry:
  %shares.at = getelementptr %Job, ptr %job, i64 0, i32 4
  %next.at = getelementptr %Job, ptr %job, i64 0, i32 6
  %own = atomicrmw add ptr %next.at, i64 1 monotonic
  %shares = load i64, ptr %shares.at
  %needed = icmp slt i64 %own, %shares
  br i1 %needed, label %run, label %done
run:
  %share = phi i64 [ %own, %entry ], [ %following, %run ]
  call void @drain(ptr %job, i64 %share, i64 %own)
  %following = atomicrmw add ptr %next.at, i64 1 monotonic
  %more = icmp slt i64 %following, %shares
  br i1 %more, label %run, label %help
help:
  %distance = phi i64 [ 1, %run ], [ %further, %help ]
  %beyond = add i64 %own, %distance
  %neighbour = urem i64 %beyond, %shares
  call void @drain(ptr %job, i64 %neighbour, i64 %own)
  %further = add i64 %distance, 1
  %reach = call i64 @llvm.smin.i64(i64 %shares, i64 4)   ; each look costs a miss in the cache
  %near = icmp slt i64 %further, %reach
  br i1 %near, label %help, label %done
done:
  ret void
}

; Run the unclaimed parts of a share, in the scratch of the thread's own.
define internal void @drain(ptr %job, i64 %share, i64 %own) nounwind noinline {
entry:
  %fields = load { ptr, ptr, ptr, i64, i64, ptr }, ptr %job
  %frame = extractvalue { ptr, ptr, ptr, i64, i64, ptr } %fields, 0
  %kernel = extractvalue { ptr, ptr, ptr, i64, i64, ptr } %fields, 1
  %arguments = extractvalue { ptr, ptr, ptr, i64, i64, ptr } %fields, 2
  %programs = extractvalue { ptr, ptr, ptr, i64, i64, ptr } %fields, 3
  %shares = extractvalue { ptr, ptr, ptr, i64, i64, ptr } %fields, 4
  %taken = extractvalue { ptr, ptr, ptr, i64, i64, ptr } %fields, 5
  %taken.at = getelementptr %Taken, ptr %taken, i64 %share
  %status.at = getelementptr %Job, ptr %job, i64 0, i32 7
  %header = load %Frame, ptr %frame
  %scratch = extractvalue %Frame %header, 2
  %scratch.bytes = extractvalue %Frame %header, 3
  %offset = mul i64 %scratch.bytes, %own
  %mine = getelementptr i8, ptr %scratch, i64 %offset
  %before = mul i64 %programs, %share
  %after = add i64 %before, %programs
  %start = udiv i64 %before, %shares
  %end = udiv i64 %after, %shares
  %length = sub i64 %end, %start
  %sixteenth = lshr i64 %length, 4
  %part = add i64 %sixteenth, 1
  br label %claim
claim:
  %done.so.far = atomicrmw add ptr %taken.at, i64 %part monotonic
  %first = add i64 %start, %done.so.far
  %more = icmp slt i64 %first, %end
  br i1 %more, label %run, label %done
run:
  %stop = add i64 %first, %part
  %last = call i64 @llvm.smin.i64(i64 %stop, i64 %end)
  %status = call i64 %kernel(ptr %arguments, i64 %first, i64 %last, ptr %mine)
  %failed = icmp ne i64 %status, 0
  br i1 %failed, label %report, label %claim
report:
  %worst = atomicrmw max ptr %status.at, i64 %status monotonic
  br label %claim
done:
  ret void
}

declare i64 @llvm.smin.i64(i64, i64)
declare void @llvm.memmove.p0.p0.i64(ptr, ptr, i64, i1)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
