bashcompletiondir = $(datadir)/bash-completion/completions
dist_bashcompletion_DATA = completion/trtool
zshcompletiondir = $(datadir)/zsh/site-functions
zshcompletion_DATA = completion/_trtool
EXTRA_DIST += completion/trtool.zsh
CLEANFILES += completion/_trtool

# Without the front door, tr is none of our business.
if TR_NAME
COMPLETED_NAMES = trtool tr
else
COMPLETED_NAMES = trtool
endif
completion/_trtool: completion/trtool.zsh Makefile
	$(AM_V_GEN)$(MKDIR_P) completion && \
		sed '1s/ .*/ $(COMPLETED_NAMES)/' $(srcdir)/completion/trtool.zsh >$@
