libdso_a_SOURCES = \
	dso/debug_files.c dso/debug_files.h \
	dso/elf_file.c dso/elf_file.h \
	dso/hash.c dso/hash.h \
	dso/provenance.c dso/provenance.h \
	dso/stamp.c dso/stamp.h \
	dso/arch/aarch64.c \
	dso/arch/aarch64_frame.c dso/arch/aarch64_frame.h \
	dso/arch/arch.h \
	dso/arch/x86.c dso/arch/x86.h \
	dso/arch/x86_length.c \
	dso/arch/x86_outlook.c \
	dso/arch/x86_retpoline.c \
	dso/arch/x86_survey.c \
	dso/unwind/cfi_check.c dso/unwind/cfi_check.h \
	dso/unwind/expression.c dso/unwind/expression.h \
	dso/unwind/machine.h \
	dso/unwind/rule.c dso/unwind/rule.h \
	dso/unwind/table.c dso/unwind/table.h \
	dso/unwind/walk.c dso/unwind/walk.h \
	dso/store/intake.c dso/store/intake.h \
	dso/store/key.h \
	dso/store/seal.c dso/store/seal.h \
	dso/store/shelf.c dso/store/shelf.h \
	dso/store/store.c dso/store/store.h \
	dso/store/upkeep.c dso/store/upkeep.h \
	dso/resolve/debuginfod.c dso/resolve/debuginfod.h \
	dso/resolve/maker.c \
	dso/resolve/places.c dso/resolve/places.h \
	dso/resolve/resolver.c dso/resolve/resolver.h \
	dso/resolve/search.c dso/resolve/search.h \
	dso/resolve/wanted.c dso/resolve/wanted.h \
	dso/probes/btf.c \
	dso/probes/operand.c dso/probes/operand.h \
	dso/probes/return_type.c dso/probes/return_type.h \
	dso/probes/scan.c dso/probes/scan.h \
	dso/probes/site.c dso/probes/site.h

include dso/names/local.mk
include dso/probe_cache/local.mk
