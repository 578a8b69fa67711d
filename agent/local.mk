# What the recorder shares with the agent.
python_sources = \
	agent/python/walk.h

libagent_a_SOURCES = $(python_sources)
