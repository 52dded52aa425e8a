services:
  mien:
    build: .
    restart: unless-stopped
    stop_grace_period: 70s # the server gives running requests 60 s
    ports:
      - "127.0.0.1:8000:8000" # remove "127.0.0.1:" to let other machines connect
    environment:
      MIEN_API_KEY: ${MIEN_API_KEY:?Set MIEN_API_KEY to a long random string}
      TZ: ${TZ:-UTC} # the time zone of daily attendance
    volumes:
      - data:/data
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true

volumes:
  data:
