librecorder_a_SOURCES = \
	recorder/describe.c recorder/describe.h \
	recorder/recorder.c recorder/recorder.h \
	recorder/samplers.c recorder/samplers.h \
	recorder/usage.c recorder/usage.h \
	recorder/core/capture.c recorder/core/capture.h \
	recorder/core/ledger.c recorder/core/ledger.h \
	recorder/core/mapping.h \
	recorder/core/objects.c recorder/core/objects.h \
	recorder/core/pipeline.c recorder/core/pipeline.h \
	recorder/core/runtime.h \
	recorder/core/sink.c recorder/core/sink.h \
	recorder/core/tasks.c recorder/core/tasks.h \
	recorder/core/timeline.c recorder/core/timeline.h \
	recorder/core/unwinder.c recorder/core/unwinder.h \
	recorder/host/containers.c recorder/host/containers.h \
	recorder/host/copies.c recorder/host/copies.h \
	recorder/host/kallsyms.c recorder/host/kallsyms.h \
	recorder/host/kernel.c recorder/host/kernel.h \
	recorder/host/local.c recorder/host/local.h \
	recorder/host/store_worker.c recorder/host/store_worker.h \
	recorder/host/ticks.c recorder/host/ticks.h \
	recorder/output/files.c recorder/output/files.h \
	recorder/output/flight.c recorder/output/flight.h \
	recorder/process/child.c recorder/process/child.h \
	recorder/process/command_line.c recorder/process/command_line.h \
	recorder/process/invitation.c recorder/process/invitation.h \
	recorder/process/mapped_file.c recorder/process/mapped_file.h \
	recorder/core/cause.h recorder/core/cause_book.c recorder/core/cause_book.h \
	recorder/core/kept.h \
	recorder/sources/waits/blocked_call.c recorder/sources/waits/blocked_call.h \
	recorder/sources/waits/descriptors.c recorder/sources/waits/descriptors.h \
	recorder/sources/waits/fd_sets.c recorder/sources/waits/fd_sets.h \
	recorder/sources/waits/futex.c recorder/sources/waits/futex.h \
	recorder/sources/waits/holders.c recorder/sources/waits/holders.h \
	recorder/sources/waits/sockets.c recorder/sources/waits/sockets.h \
	recorder/sources/waits/syscalls.c recorder/sources/waits/syscalls.h \
	recorder/sources/waits/allowance.h \
	recorder/process/proc.c recorder/process/proc.h \
	recorder/process/outer_ids.c recorder/process/outer_ids.h \
	recorder/process/peek.c recorder/process/peek.h \
	recorder/process/prefetch.c recorder/process/prefetch.h \
	recorder/process/shared_memory.c recorder/process/shared_memory.h \
	recorder/process/target.c recorder/process/target.h

include recorder/runtimes/jit/local.mk
include recorder/runtimes/local.mk
include recorder/sources/local.mk
