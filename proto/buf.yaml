version: v2
lint:
  use:
    - STANDARD
    - COMMENT_SERVICE
    - COMMENT_RPC
  except:
    # Enums are nested in their message, so JSON reads "CANCELLED" (AIP-126).
    - ENUM_VALUE_PREFIX
breaking:
  use:
    - FILE
    - FIELD_WIRE_COMPATIBLE_TYPE
    - PACKAGE_MESSAGE_NO_DELETE
  ignore_only:
    # No other program generates code from these, so only their bytes have to stay readable.
    MESSAGE_NO_DELETE:
      - allstop/internal/v1/helper.proto
    FIELD_SAME_TYPE:
      - allstop/internal
