#compdef trtool tr
# Completion for trtool in zsh. trtool knows the answers; this only carries them.

local program=${(Q)words[1]/#\~\//$HOME/} line result=1
local -a answer offers

# tr is ours only when its first word is. Otherwise it completes as it did before.
if [[ $service == tr ]]; then
  program+=tool
  answer=(${${${(f)"$($program --complete 2>/dev/null)"}[2,-1]}%%$'\t'*})
  if (( CURRENT == 2 )); then
    answer=(${(M)answer:#$PREFIX*})
  else
    answer=(${(M)answer:#$words[2]})
  fi
  if (( ! $#answer )); then
    if (( $+functions[_tr] )); then _tr "$@"; else _default; fi
    return
  fi
fi

answer=("${(@f)$($program --complete "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" 2>/dev/null)}")
if [[ $answer[1] == command* ]]; then
  local skipped=$(( ${answer[1]#* } + 1 ))
  shift $skipped words
  (( CURRENT -= skipped ))
  _normal
  return
fi

[[ $PREFIX == --*=* ]] && compset -P 1 '*='
for line in $answer[2,-1]; do
  offers+=("${${${line%%$'\t'*}//:/\\:}}${${line#*$'\t'}:+:${line#*$'\t'}}")
done
(( $#offers )) && _describe -t words trtool offers && result=0
case $answer[1] in
  files) _files && result=0 ;;
  directories) _files -/ && result=0 ;;
esac
return result
