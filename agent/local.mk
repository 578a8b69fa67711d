# What the recorder shares with the agent.
python_sources = \
	agent/python/copy.h \
	agent/python/identify.c agent/python/layout.h \
	agent/python/lines.c agent/python/lines.h \
	agent/python/walk.c agent/python/walk.h

libagent_a_SOURCES = $(python_sources)
