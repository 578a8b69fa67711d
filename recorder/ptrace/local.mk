librecorder_a_SOURCES += \
	recorder/ptrace/calls.c recorder/ptrace/calls.h \
	recorder/ptrace/descriptor.c recorder/ptrace/descriptor.h \
	recorder/ptrace/message.h \
	recorder/ptrace/outbox.c recorder/ptrace/outbox.h \
	recorder/ptrace/privilege.c recorder/ptrace/privilege.h \
	recorder/ptrace/proc.c recorder/ptrace/proc.h \
	recorder/ptrace/registers.c recorder/ptrace/registers.h \
	recorder/ptrace/repair.c recorder/ptrace/repair.h \
	recorder/ptrace/reports.c recorder/ptrace/reports.h \
	recorder/ptrace/sampler.c recorder/ptrace/sampler.h \
	recorder/ptrace/source.c recorder/ptrace/source.h \
	recorder/ptrace/space.c recorder/ptrace/space.h \
	recorder/ptrace/tracee.c recorder/ptrace/tracee.h \
	recorder/ptrace/tracer.c recorder/ptrace/tracer.h \
	recorder/ptrace/transfer.c recorder/ptrace/transfer.h
