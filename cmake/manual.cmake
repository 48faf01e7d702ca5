# cmake -Dprogram=PATH -Dflag=FLAG -Dversion=V -Dtemplate=FILE -Dpage=FILE -P manual.cmake
# Puts what the program says of itself into a manual page.
execute_process(COMMAND ${emulator} "${program}" "${flag}" OUTPUT_VARIABLE generated
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
if(flag STREQUAL "--help")
  string(REGEX REPLACE "^.*\n(Options|OPTIONS):\n" "" generated "${generated}")
  string(REPLACE "-" "\\-" generated "${generated}")
endif()
file(READ "${template}" text)
string(CONFIGURE "${text}" text @ONLY)
file(WRITE "${page}" "${text}")
