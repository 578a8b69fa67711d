libdso_a_SOURCES += \
	dso/arch/aarch64.c \
	dso/arch/arch.h \
	dso/arch/x86.c dso/arch/x86.h \
	dso/arch/x86_entry.c \
	dso/arch/x86_layout.c dso/arch/x86_layout.h \
	dso/arch/x86_machine.c dso/arch/x86_machine.h \
	dso/arch/x86_retpoline.c \
	dso/arch/x86_trace.c \
	dso/unwind/cfi_check.c dso/unwind/cfi_check.h \
	dso/unwind/cfi_tables.c dso/unwind/cfi_tables.h \
	dso/unwind/compile.c dso/unwind/compile.h \
	dso/unwind/expression.c dso/unwind/expression.h \
	dso/unwind/go_switch.c dso/unwind/go_switch.h \
	dso/unwind/guess.c dso/unwind/guess.h \
	dso/unwind/root.c dso/unwind/root.h \
	dso/unwind/rule.c dso/unwind/rule.h \
	dso/unwind/state.h \
	dso/unwind/table.c dso/unwind/table.h \
	dso/unwind/traced.c dso/unwind/traced.h \
	dso/unwind/walk.c dso/unwind/walk.h \
	dso/unwind/walker.h
