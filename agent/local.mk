# What the recorder shares with the agent.
python_sources = \
	agent/python/copy.h \
	agent/python/identify.c agent/python/layout.h \
	agent/python/lines.c agent/python/lines.h \
	agent/python/walk.c agent/python/walk.h

libagent_a_SOURCES = \
	$(python_sources) \
	agent/code_log.h \
	agent/dynamic.c agent/dynamic.h \
	agent/heap_entry.h \
	agent/invitation.c agent/invitation.h \
	agent/memory.h \
	agent/signal_frame.h \
	agent/program.c \
	agent/system.h

preload_sources = \
	agent/preload/apart.c agent/preload/apart.h \
	agent/preload/calls.c \
	agent/preload/compilers.c \
	agent/preload/exec.c \
	agent/preload/heap.c agent/preload/heap.h \
	agent/preload/heap_blocks.c agent/preload/heap_blocks.h \
	agent/preload/heap_hooks.c agent/preload/heap_hooks.h \
	agent/preload/heap_journal.c agent/preload/heap_journal.h \
	agent/preload/heap_python.c \
	agent/preload/heap_strides.c agent/preload/heap_strides.h \
	agent/preload/holdings.c agent/preload/holdings.h \
	agent/preload/mappings.c agent/preload/mappings.h \
	agent/preload/objects.c agent/preload/objects.h \
	agent/preload/rebind.c agent/preload/rebind.h \
	agent/preload/restart.c agent/preload/restart.h \
	agent/preload/sampler.c agent/preload/sampler.h \
	agent/preload/session.c agent/preload/session.h \
	agent/preload/shell.c \
	agent/preload/signals.c agent/preload/signals.h \
	agent/preload/start.c \
	agent/preload/string.c \
	agent/preload/threads.c
EXTRA_DIST += $(preload_sources)

agentdir = $(pkglibdir)

# It runs in other people's programs, before their libc has started and in signal handlers, so these
# flags must come after the user's. It needs tail calls, and few segments make it quick to load.
AGENT_FLAGS = -O2 -fno-lto -fasynchronous-unwind-tables -fno-sanitize=all -fno-profile-arcs -U_FORTIFY_SOURCE -shared \
	-nostartfiles -Wl,-z,initfirst,-z,now,-z,defs,-z,noseparate-code,-z,norelro

if HAS_AGENT
agent_DATA = libtr-agent.so
CLEANFILES += libtr-agent.so
endif

libtr-agent.so: $(libagent_a_SOURCES) $(preload_sources) config.h
	$(AM_V_CCLD)$(CC) $(AM_CPPFLAGS) $(CPPFLAGS) $(AM_CFLAGS) $(CFLAGS) $(LDFLAGS) $(AGENT_FLAGS) \
		-o $@ $$(for file in $(libagent_a_SOURCES) $(preload_sources); do \
			case $$file in (*.c) echo '$(srcdir)'/$$file ;; esac; done)
