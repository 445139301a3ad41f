/** Each script only asks `aenv __complete`, so none goes stale. Where that offers nothing, the shell offers files. */

// Bash cuts words at = and :, so the line is split again here and each answer loses what precedes the cut.
const BASH: string = `_aenv() {
  local line=\${COMP_LINE:0:COMP_POINT} words candidate
  read -ra words <<<"$line"
  [[ $line == *[[:space:]] ]] && words+=("")
  local last=\${words[\${#words[@]}-1]}
  local kept=\${last%"$2"}
  COMPREPLY=()
  while IFS= read -r candidate; do
    COMPREPLY+=("\${candidate#"$kept"}")
  done < <("\${1/#\\~/$HOME}" __complete "\${words[@]}" 2>/dev/null)
}
complete -o default -F _aenv aenv`;

const ZSH: string = `#compdef aenv
_aenv() {
  local -a candidates
  candidates=(\${(f)"$(\${~words[1]} __complete "\${(@Q)words[1,CURRENT]}" 2>/dev/null)"})
  if (( $#candidates )); then compadd -a candidates; else _files; fi
}
if [[ $funcstack[1] == _aenv ]]; then _aenv; else compdef _aenv aenv; fi`;

const FISH: string = `function __aenv_complete
    set -l words (commandline -opc)
    set -l last (commandline -ct)
    set -l candidates ($words[1] __complete $words "$last" 2>/dev/null)
    if set -q candidates[1]
        printf '%s\\n' $candidates
    else
        __fish_complete_path "$last"
    end
end
complete -c aenv -f -a '(__aenv_complete)'`;

export const SCRIPTS: Record<"bash" | "zsh" | "fish", string> = { bash: BASH, zsh: ZSH, fish: FISH };
