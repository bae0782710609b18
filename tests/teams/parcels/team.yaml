name: parcels
planning: {match: words}
agents:
  shipper:
    description: Ships a parcel.
    run: steps:ship
