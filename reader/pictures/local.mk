libreader_a_SOURCES += \
	reader/pictures/assets.h \
	reader/pictures/calls.c reader/pictures/calls.h \
	reader/pictures/cells.c reader/pictures/cells.h \
	reader/pictures/html.c \
	reader/pictures/notices.c reader/pictures/notices.h \
	reader/pictures/page.c reader/pictures/page.h \
	reader/pictures/stacks.c reader/pictures/stacks.h \
	reader/pictures/svg.c \
	reader/pictures/tracks.c reader/pictures/tracks.h
nodist_libreader_a_SOURCES = reader/pictures/assets.c

# They become one script, in this order.
PAGE_JS = \
	reader/pictures/web/data.js \
	reader/pictures/web/common.js \
	reader/pictures/web/flame.js \
	reader/pictures/web/table.js \
	reader/pictures/web/samples.js \
	reader/pictures/web/lanes.js \
	reader/pictures/web/timeline.js \
	reader/pictures/web/profile.js \
	reader/pictures/web/diff.js \
	reader/pictures/web/main.js
PAGE_FILES = reader/pictures/web/page.html reader/pictures/web/page.css $(PAGE_JS)
EXTRA_DIST += reader/pictures/embed reader/pictures/web
MOSTLYCLEANFILES = reader/pictures/assets.c

reader/pictures/assets.c: reader/pictures/embed $(PAGE_FILES)
	$(AM_V_GEN)$(MKDIR_P) reader/pictures && \
		(cd '$(top_srcdir)' && $(SHELL) reader/pictures/embed $(PAGE_FILES)) >$@.new && \
		mv $@.new $@
